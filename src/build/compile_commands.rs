//! The HIP entries of a JSON compilation database.

use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;

use super::command_line::{CommandLine, CountValues};
use super::flags::{TARGET_OPTIONS, needs_executable};
use super::source::read_file;
use super::{Defect, Error, response_file};
use crate::clang::options::{Group, groups};
use crate::job::{ComgrVersion, Size};
use crate::util::Text;
use crate::util::write::dir_of;

const HIPCC_VARIABLE: &str = "HIPCC_COMPILE_FLAGS_APPEND";
const MAX_DATABASE: Size = Size(1 << 30);

#[derive(Deserialize)]
pub struct Entry {
    pub directory: PathBuf,
    pub file: PathBuf,
    arguments: Option<Vec<String>>,
    command: Option<String>,
}

/// `path` may also be the directory that holds the file. Each entry's directory is absolute.
pub fn read_compile_commands(path: &Path) -> Result<Vec<Entry>, Error> {
    let path = if path.is_dir() { path.join("compile_commands.json") } else { path.into() };
    let unreadable = |source| Error::Unreadable { path: path.clone().into(), source };
    let mut entries = parse_compile_commands(&read_file(&path, MAX_DATABASE)?).map_err(|why| {
        Error::BadFile { path: path.clone().into(), defect: Defect::NotCompileCommands(why) }
    })?;
    for entry in &mut entries {
        entry.directory =
            std::path::absolute(dir_of(&path).join(&entry.directory)).map_err(unreadable)?;
    }
    Ok(entries)
}

pub fn parse_compile_commands(bytes: &[u8]) -> Result<Vec<Entry>, String> {
    let mut text = String::new();
    let mut decoder = DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes);
    decoder.read_to_string(&mut text).map_err(|error| error.to_string())?;
    serde_json::from_str(&text).map_err(|error| error.to_string())
}

impl Entry {
    pub fn path(&self) -> PathBuf {
        self.directory.join(&self.file)
    }

    /// The options for the device side, or `None` if the entry has none. They begin with the defaults
    /// of the entry's compiler, as of the release of `comgr`.
    pub fn device_options(
        &self,
        comgr: ComgrVersion,
        ask: CountValues<Error>,
    ) -> Result<Option<Vec<Text>>, Error> {
        let words = self.arguments.clone().or_else(|| shlex::split(self.command.as_ref()?));
        let words =
            words.ok_or(Error::BadFile { path: self.path().into(), defect: Defect::NoCommand })?;
        let words = Vec::from_iter(words.into_iter().map(Text::from));
        // The compiler may follow a launcher, such as ccache.
        let first_option = words.iter().position(|word| matches!(word.first(), Some(b'-' | b'@')));
        let (programs, options) = words.split_at(first_option.unwrap_or(words.len()));
        let options = response_file::expand(options, &self.directory)?;
        if !self.is_hip(programs, &options) {
            return Ok(None);
        }
        let is_hipcc = programs.iter().any(is_hipcc);
        let appended = std::env::var_os(HIPCC_VARIABLE).filter(|_| is_hipcc).map(Text::from);
        let appended =
            shlex::bytes::split(&appended.unwrap_or_default()).ok_or(Error::BadOption {
                option: HIPCC_VARIABLE.into(),
                advice: "it has an open quote",
            })?;
        let options =
            Vec::from_iter(options.into_iter().chain(appended.iter().map(|it| it[..].into())));
        let line = CommandLine::split(&options, &self.directory, ask)?;
        // comgr optimizes by default, and clang does not.
        let mut kept = if is_hipcc { hipcc_defaults(comgr, &line) } else { Text::words("-O0") };
        // It is translated when the program runs, so there is nothing to compile for it now.
        let is_spirv = |group: &Group| group.value_of("--offload-arch=") == Some(b"amdgcnspirv");
        let has_gpu = line.groups().any(names_gpu);
        let mut all = line.groups().filter(|it| !(has_gpu && is_spirv(it)));
        while let Some(group) = all.next() {
            if group.value_of("-Xclang") == Some(b"-include-pch") {
                // It is the host's, and CMake also includes its text.
                all.next();
            } else if !is_left_out(group) {
                kept.extend_from_slice(group.0);
            }
        }
        Ok(Some(kept))
    }

    fn is_hip(&self, programs: &[Text], options: &[Text]) -> bool {
        let is_host_only = |group: Group| {
            ["--cuda-host-only", "--offload-host-only"].iter().any(|it| group.flag() == *it)
                || group.value_of("-Xclang") == Some(b"-emit-pch")
        };
        let has_target = groups(options).any(names_gpu);
        let is_hip = match groups(options)
            .filter_map(|it| it.value_of("-x").or(it.value_of("--language=")))
            .last()
        {
            Some(language) => language == b"hip",
            None => match self.file.extension().and_then(|it| it.to_str()) {
                Some("hip") => true,
                Some("cu") => has_target || programs.iter().any(is_hipcc),
                Some("cpp" | "cc" | "cxx") => programs.iter().any(is_hipcc),
                _ => false,
            },
        };
        is_hip && !groups(options).any(is_host_only)
    }
}

fn names_gpu(group: Group) -> bool {
    TARGET_OPTIONS.iter().filter_map(|it| group.value_of(it)).any(|it| it.starts_with(b"gfx"))
}

fn is_hipcc(program: &Text) -> bool {
    program.as_path().file_stem().is_some_and(|name| name == "hipcc")
}

/// The hipcc of ROCm 5 also inlines every function, unless it is told not to.
fn hipcc_defaults(comgr: ComgrVersion, line: &CommandLine) -> Vec<Text> {
    let level = line.groups().map(Group::flag).filter(|flag| flag.starts_with(b"-O")).last();
    let keeps_calls = comgr >= ComgrVersion::LINKS_HIP_LIBRARIES
        || level.is_some_and(|it| it == "-O0")
        || line.groups().any(|it| it.flag() == "--hipcc-func-supp");
    let inlining = "-mllvm -amdgpu-early-inline-all=true -mllvm -amdgpu-function-calls=false";
    Text::words(&format!("-O3 {}", if keeps_calls { "" } else { inlining }))
}

/// Whether it is for hipcc itself or the host's linker, or asks for a file of the project's own build.
fn is_left_out(group: Group) -> bool {
    ["-M", "-Wp,-M", "--hipcc-"].iter().any(|start| group.flag().starts_with(start.as_bytes()))
        || group.is_for_linker()
        || group.names_output()
        || group.saves_temps()
        || needs_executable(group)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn options(entry: serde_json::Value) -> Option<Vec<Text>> {
        let json = serde_json::json!([entry]).to_string();
        let comgr = ComgrVersion { major: 3, minor: 0 };
        let entries = parse_compile_commands(json.as_bytes()).unwrap();
        entries[0].device_options(comgr, &|words| Ok(vec![0; words.len()])).unwrap()
    }

    #[test]
    fn only_hip_entries_have_a_device_side() {
        for (command, file, is_hip) in [
            ("ccache /opt/rocm/bin/hipcc -c k.cpp", "k.cpp", true),
            ("clang++ -x hip -c k.cpp", "k.cpp", true),
            ("clang++ -c k.hip", "k.hip", true),
            ("hipcc -x c++ -c k.cpp", "k.cpp", false),
            ("hipcc -c k.c", "k.c", false),
            ("g++ -D__HIP_PLATFORM_AMD__ -c k.cpp", "k.cpp", false),
            ("nvcc -c k.cu", "k.cu", false),
            ("clang++ --cuda-host-only -c k.hip", "k.hip", false),
        ] {
            let entry = serde_json::json!({ "directory": "/", "file": file, "command": command });
            assert_eq!(options(entry).is_some(), is_hip, "{command}");
        }
    }

    #[test]
    fn spirv_is_left_out_beside_a_gpu() {
        let command = "hipcc --offload-arch=amdgcnspirv --offload-arch=gfx90a k.hip";
        let entry = serde_json::json!({ "directory": "/", "file": "k.hip", "command": command });
        assert_eq!(options(entry), Some(Text::words("-O3 --offload-arch=gfx90a")));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn both_forms_keep_a_definition_and_drop_the_files(value in "[ -~]{0,12}") {
            let definition = format!("-DA={value}");
            let words = ["hipcc", &definition, "-MD", "-MF", "k.d", "-o", "k.o", "k.hip"];
            let command = shlex::try_join(words).unwrap();
            for (form, line) in [("arguments", serde_json::json!(words)), ("command", command.into())] {
                let entry = serde_json::json!({ "directory": "/", "file": "k.hip", form: line });
                prop_assert_eq!(options(entry), Some(["-O3", &definition].map(Text::from).into()));
            }
        }
    }
}
