//! The user's clang options. Those that select the language, the target or an output are handled here.

use std::path::Path;

use super::Error;
use super::command_line::CommandLine;
use super::dependency_file::DependencyFlags;
use super::source::SourceKind;
use crate::clang::options::{Group, switch};
use crate::job::Target;
use crate::toolchain::gpus;
use crate::util::Text;

#[derive(Default)]
pub struct Flags {
    /// Those that go to the driver, each with its values.
    options: Vec<Vec<Text>>,
    /// From `-x`.
    pub language: Option<SourceKind>,
    /// From `--offload-arch` and `-mcpu`.
    pub targets: Vec<Target>,
    pub dependencies: DependencyFlags,
    pub hipcc_output: HipccOutput,
}

/// What hipcc would write for these flags.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum HipccOutput {
    #[default]
    Program,
    /// An object for the host, with `-c`.
    HostObject,
    /// A bundle of code objects, with `--genco` or the like.
    DeviceCode,
}

pub const TARGET_OPTIONS: [&str; 5] =
    ["--offload-arch=", "--offload-arch", "--amdgpu-target=", "--cuda-gpu-arch=", "-mcpu="];

impl Flags {
    /// Relative paths start at `dir`.
    pub fn parse(line: &CommandLine, dir: &Path) -> Result<Self, Error> {
        let mut flags = Self::default();
        for group in line.groups() {
            let bad = |advice| Error::BadOption { option: group.text(), advice };
            flags.hipcc_output = flags.hipcc_output.max(hipcc_output(group));
            if let Some(advice) = refusal(group) {
                return Err(bad(advice));
            } else if let Some(name) = group.value_of("-x") {
                flags.language = Some(
                    SourceKind::named(name)
                        .ok_or(bad("the languages are hip, cl, assembler and ir"))?,
                );
            } else if let Some(list) = TARGET_OPTIONS.iter().find_map(|it| group.value_of(it)) {
                for target in String::from_utf8_lossy(list).split(',') {
                    flags.targets.extend(targets_named(target).map_err(bad)?);
                }
            } else if let Some(name) = group.value_of("--no-offload-arch=") {
                let dropped = String::from_utf8_lossy(name).parse::<Target>().ok();
                flags.targets.retain(|target| name != b"all" && Some(target) != dropped.as_ref());
            } else if let [flag, value] = group.0
                && flag == "-Xarch_device"
                && value.len() > 2
                && [b"-D", b"-U", b"-I"].iter().any(|name| value.starts_with(*name))
            {
                // The scan for headers and the shortcuts do not look behind the prefix.
                flags.options.push(vec![value.clone()]);
            } else if let [flag, value] = group.0
                && flag.starts_with(b"-Xoffload-linker")
            {
                flags.options.push(vec!["-Xlinker".into(), value.clone()]);
            } else if !flags.dependencies.take(group) && !has_no_effect(group, dir) {
                flags.options.push(group.0.into());
            }
        }
        Ok(flags)
    }

    pub fn groups(&self) -> impl Iterator<Item = Group<'_>> {
        self.options.iter().map(|option| Group(option))
    }

    pub fn words(&self) -> Vec<Text> {
        self.options.concat()
    }

    /// Whether each is known to mean the same when a compile is split into stages.
    pub fn suit_every_stage(&self) -> bool {
        self.groups().all(|it| it.suits_every_stage() || it.is_for_linker())
    }

    pub fn has_rdc(&self) -> bool {
        switch(&self.words(), &["-fgpu-rdc"], &["-fno-gpu-rdc"]) == Some(true)
    }

    pub fn has(&self, test: impl Fn(&[u8]) -> bool) -> bool {
        self.groups().any(|group| test(group.flag()))
    }

    pub fn search_dirs(&self) -> impl Iterator<Item = Text> {
        self.groups().filter_map(Group::search_dir).map(|(_, dir)| dir.into())
    }

    /// The headers that `-include` and `-imacros` put before the source.
    pub fn forced_headers(&self) -> impl Iterator<Item = Text> {
        let header = |group: Group<'_>| {
            ["-include", "-imacros"].iter().find_map(|name| group.value_of(name)).map(Text::from)
        };
        self.groups().filter_map(header)
    }
}

fn targets_named(name: &str) -> Result<Vec<Target>, &'static str> {
    match name {
        "native" => {
            Some(gpus::installed()).filter(|it| !it.is_empty()).ok_or("this machine has no AMD GPU")
        }
        _ => Ok(vec![name.parse().map_err(|_| "expected a target ID such as gfx90a")?]),
    }
}

fn hipcc_output(group: Group) -> HipccOutput {
    match &**group.flag() {
        b"--genco" | b"--cuda-device-only" | b"--offload-device-only" => HipccOutput::DeviceCode,
        b"-c" => HipccOutput::HostObject,
        _ => HipccOutput::Program,
    }
}

/// Whether hipcc needs it for a device-only compile, or uses it only for the host or for packing.
fn has_no_effect(group: Group, dir: &Path) -> bool {
    const FLAGS: [&str; 12] = [
        "-fcf-protection",
        "-c",
        "--genco",
        "--cuda-device-only",
        "--offload-device-only",
        "--cuda-compile-host-device",
        "--offload-host-device",
        "--hip-link",
        "-rdynamic",
        "--gpu-bundle-output",
        "--offload-compress",
        "-Xarch_host",
    ];
    const WITH_VALUE: [&str; 5] =
        ["-fcf-protection=", "-l", "-L", "-parallel-jobs=", "--offload-jobs="];
    // comgr has device libraries of its own, and the driver would stop looking for those.
    let lacks_libraries =
        |root: &[u8]| !dir.join(Text::from(root).as_path()).join("amdgcn/bitcode").is_dir();
    FLAGS.iter().any(|flag| group.flag() == *flag)
        || WITH_VALUE.iter().any(|name| group.value_of(name).is_some())
        || group.value_of("--rocm-path=").is_some_and(lacks_libraries)
}

/// The `clang` executable writes these files itself, so the clang inside comgr silently does not.
pub fn needs_executable(group: Group) -> bool {
    let name = group.flag().split(|byte| *byte == b'=').next().unwrap_or_default();
    [&b"-ftime-trace"[..], b"-fproc-stat-report"].contains(&name)
        || group.is_llvm_option("info-output-file")
}

fn refusal(group: Group) -> Option<&'static str> {
    Some(match &**group.flag() {
        _ if needs_executable(group) => {
            "only the clang executable writes that report, and comgr cannot"
        }
        b"-S" | b"-E" | b"-emit-interface-stubs" | b"-emit-llvm" | b"-fsyntax-only" => {
            "choose what to build with --emit"
        }
        _ if group.names_output() => "give it before `--`, and not in a response file",
        b"-###" => "`show ID --log` prints a job's commands",
        b"--offload-inc" => "choose the headers with --headers",
        b"-include-pch" => "give a precompiled header with --pch",
        [b'-', b'M', b'J', ..] => "no compilation database is written; leave the option out",
        b"-M" | b"-MM" | b"-MG" | b"-MV" => "-MD and -MMD write a dependency file as they build",
        b"--cuda-host-only" | b"--offload-host-only" => "only device code is built",
        _ if group.saves_temps() => {
            "every job keeps its log and intermediate files; see `show ID --log` and `--temps DIR`"
        }
        _ => return None,
    })
}
