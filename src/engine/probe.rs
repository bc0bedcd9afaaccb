//! Identifies a comgr by loading it in the sandbox, and caches that in the store.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Engine, Error};
use crate::clang::log;
use crate::comgr::numbering::Numbering;
use crate::deps::FileStat;
use crate::job::{
    Action, ActionKind, ClangVersion, Compiler, DataKind, Environment, Input, Job, Language,
    Limits, Product, Target,
};
use crate::recipe::BUILTIN_HEADER;
use crate::recipe::opencl_header::use_stub_header;
use crate::sandbox::{self, Run, Sandbox, Server, Task, ask_version};
use crate::store::Store;
use crate::toolchain::{
    BuiltinHeader, Hip, ReadVariables, Toolchain, entries_named, hash_files, own_variables,
};
use crate::util::parallel::both;
use crate::util::{Contents, Digest, Text};

const UNKNOWN_CLANG: ClangVersion = ClangVersion { major: 0, minor: 0, patch: 0 };

pub fn toolchain(store: &Store, sandbox: &Sandbox, library: &Path) -> Result<Toolchain, Error> {
    let loader_path = sandbox.loader_path.as_ref();
    // The fork server is this executable, whose own libraries affect which ones comgr gets.
    let executable = FileStat::of(Path::new("/proc/self/exe"));
    let memo = Digest::of_value(&("toolchain", Text::from(library), loader_path, executable));
    if let Some(known) = store.memo(memo)?.filter(Toolchain::is_current) {
        return Ok(known);
    }

    let environment = ReadVariables::default().for_server(&own_variables());
    let (libraries, can_be_recognised, handshake, content, (clang, variables)) = sandbox
        .with_server(&environment, |server| {
            let libraries = server.handshake.libraries();
            // Check this before hashing: a second edit within one clock tick would not change the stat.
            let is_stable = libraries.iter().all(|(_, stat)| stat.is_stable());
            let (content, answers) = both(
                || hash_files(libraries.iter().map(|(path, _)| path.as_path())),
                || match Numbering::of_major(server.handshake.version.major) {
                    Numbering::Unknown => Ok((Ok(UNKNOWN_CLANG), BTreeSet::new())),
                    _ => ask(server),
                },
            );
            Ok((libraries, is_stable, server.handshake.clone(), content, answers?))
        })?;
    let unusable = |reason: String| Error::Unusable { library: library.into(), reason };
    let compiler = Compiler {
        library: library.into(),
        content: content.map_err(|error| unusable(error.to_string()))?,
        comgr: handshake.version,
        clang: clang.map_err(unusable)?,
    };
    let variables = ReadVariables { at_start: handshake.variables, all: variables };
    let toolchain = Toolchain::new(compiler, handshake.targets, variables, libraries, loader_path);
    if !toolchain.is_intact() {
        return Err(Error::Replaced { library: library.into(), has_crashed: false });
    }
    if can_be_recognised {
        store.set_memo(memo, &toolchain)?;
    }
    Ok(toolchain)
}

/// Runs a line of source that needs no header from outside comgr.
fn try_source(
    server: &Server,
    language: Language,
    text: &str,
    actions: &[Action],
    product: Product,
) -> Result<Run, sandbox::Error> {
    let mut contents = Contents::default();
    let content = contents.add(text.as_bytes());
    let job = Job {
        target: Target::fallback(),
        language: Some(language),
        actions: actions.into(),
        inputs: vec![Input::named(DataKind::Source, "probe", content)],
        environment: Environment::new(),
    };
    let job = job.stopping_at(product).expect("the job has a front end");
    let task = Task::new(&job, &contents, Path::new("/"), Limits::default());
    server.run(Task { is_recorded: true, ..task })
}

/// clang's version, for which comgr has no API, and the variables that its stages read.
fn ask(
    server: &Server,
) -> Result<(Result<ClangVersion, String>, BTreeSet<String>), sandbox::Error> {
    use ActionKind::*;
    let text = "version __clang_major__ __clang_minor__ __clang_patchlevel__";
    let compile = [Action::new(CompileToBitcode, &[])];
    let opencl = try_source(server, Language::OpenCl20, text, &compile, Product::Preprocessed)?;
    let stages =
        [(CompileToBitcode, "-nogpuinc"), (CodegenToRelocatable, ""), (LinkToExecutable, "")];
    let stages = stages.map(|(kind, options)| Action::new(kind, &Text::words(options)));
    let hip = try_source(server, Language::Hip, "\n", &stages, Product::CodeObject)?;
    Ok((clang_version(&opencl), &opencl.manifest.variables | &hip.manifest.variables))
}

fn clang_version(run: &Run) -> Result<ClangVersion, String> {
    let text = String::from_utf8_lossy(run.result().unwrap_or_default());
    let line = text.lines().find_map(|line| line.strip_prefix("version ")).unwrap_or_default();
    match line.split_whitespace().map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
        Ok(&[major, minor, patch]) => Ok(ClangVersion { major, minor, patch }),
        _ => Err(format!("a one-line source gave: {}", log::reason(&run.outcome, &run.log))),
    }
}

/// The version that a ROCm library reports. A failure is not cached, since a dependency may just
/// have been missing.
pub fn library_version(
    store: Option<&Store>,
    library: &Path,
    comgr: Option<&Path>,
) -> Option<String> {
    let stat = FileStat::of(library).filter(FileStat::is_stable);
    let memo = store.zip(stat.map(|stat| Digest::of_value(&("version", stat))));
    memo.and_then(|(store, name)| store.memo(name).ok().flatten()).or_else(|| {
        let version = ask_version(library, comgr)?;
        if let Some((store, name)) = &memo {
            let _ = store.set_memo(*name, &version);
        }
        Some(version)
    })
}

impl Engine {
    /// The HIP headers that go with this comgr.
    pub fn hip(&self) -> Hip {
        let comgr = self.toolchain.library();
        let list =
            |dir: &Path, start: &str| self.store.listing(dir, start, || entries_named(dir, start));
        Hip::find(&self.toolchain, &list, &|library| {
            library_version(Some(&self.store), library, Some(comgr))
        })
    }

    pub fn builtin_input(&self, header: &BuiltinHeader, contents: &mut Contents) -> Input {
        let digest = self.store.digest_of(&header.text, &header.library, header.stat);
        Input::named(
            DataKind::Include,
            BUILTIN_HEADER,
            contents.add_hashed(digest, header.text.clone()),
        )
    }

    /// Every comgr library that has been used with this store.
    pub fn known_libraries(&self) -> Result<Vec<Text>, Error> {
        let known: Vec<Toolchain> = self.store.memos()?;
        Ok(known.into_iter().map(|toolchain| toolchain.compiler.library).collect())
    }

    /// Replaces comgr's precompiled OpenCL header if the job uses it and comgr cannot read it.
    pub fn stub_opencl_header_if_needed(
        &self,
        job: &mut Job,
        contents: &mut Contents,
    ) -> Result<(), Error> {
        let uses_it = job.actions.iter().any(|it| it.kind == ActionKind::AddPrecompiledHeaders);
        if uses_it && !self.reads_its_opencl_header()? {
            use_stub_header(job, contents);
        }
        Ok(())
    }

    /// Whether comgr's precompiled OpenCL header works. It reads its macros from a file of the
    /// clang that built it, which may not be installed. conda's relocation also corrupts that path.
    fn reads_its_opencl_header(&self) -> Result<bool, Error> {
        let compiler = &self.toolchain.compiler;
        let memo = Digest::of_value(&("reads its opencl header", compiler));
        let is_current = |(_, files): &(bool, Vec<(Text, Option<FileStat>)>)| {
            files.iter().all(|(path, stat)| FileStat::of(path.as_path()) == *stat)
        };
        if let Some((works, _)) = self.store.memo(memo)?.filter(is_current) {
            return Ok(works);
        }
        let environment = self.toolchain.variables.for_server(&own_variables());
        let actions = [ActionKind::AddPrecompiledHeaders, ActionKind::CompileToBitcode];
        let actions = actions.map(|kind| Action::new(kind, &[]));
        let text = "constant int fence = CLK_LOCAL_MEM_FENCE;";
        let run = self.sandbox.with_server(&environment, |server| {
            try_source(server, Language::OpenCl20, text, &actions, Product::Bitcode)
        })?;
        let files: Vec<_> =
            run.manifest.files().map(|(path, _)| (path, FileStat::of(path.as_path()))).collect();
        if run.manifest.uncacheable.is_none() {
            self.store.set_memo(memo, &(run.result().is_some(), files))?;
        }
        Ok(run.result().is_some())
    }
}
