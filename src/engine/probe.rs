//! Identifies a comgr by loading it in the sandbox, and caches that in the store.

use std::collections::BTreeSet;
use std::path::Path;

use super::Error;
use crate::clang::log;
use crate::comgr::numbering::Numbering;
use crate::deps::FileStat;
use crate::job::{
    Action, ActionKind, ClangVersion, Compiler, DataKind, Input, Job, Language, Limits, Product,
};
use crate::sandbox::{self, Run, Sandbox, Server, Task, ask_version};
use crate::store::{MemoKind, Store};
use crate::toolchain::{ReadVariables, Toolchain, hash_files, own_variables};
use crate::util::parallel::both;
use crate::util::{Contents, Digest, Text};

const TOOLCHAINS: MemoKind<Toolchain> = MemoKind::new("toolchain");
const VERSIONS: MemoKind<String> = MemoKind::new("version");
const DIGESTS: MemoKind<Digest> = MemoKind::new("digest");

const UNKNOWN_CLANG: ClangVersion = ClangVersion { major: 0, minor: 0, patch: 0 };

pub fn toolchain(store: &Store, sandbox: &Sandbox, library: &Path) -> Result<Toolchain, Error> {
    let loader_path = sandbox.loader_path.as_ref();
    // The fork server is this executable, whose own libraries affect which ones comgr gets.
    let executable = FileStat::of(Path::new("/proc/self/exe"));
    let memo = store.memo(TOOLCHAINS, &(Text::from(library), loader_path, executable));
    if let Some(known) = memo.get()?.filter(Toolchain::is_current) {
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
        memo.set(&toolchain)?;
    }
    Ok(toolchain)
}

/// For a line of source that needs no header from outside comgr.
pub fn one_line_job(
    language: Language,
    text: &str,
    actions: &[Action],
    product: Product,
) -> (Job, Contents) {
    let mut contents = Contents::default();
    let inputs = vec![Input::named(DataKind::Source, "probe", contents.add(text.as_bytes()))];
    let job = Job { language: Some(language), inputs, ..Job::of(actions) };
    (job.stopping_at(product).expect("the job has a front end"), contents)
}

/// clang's version, for which comgr has no API, and the variables that its stages read.
fn ask(
    server: &Server,
) -> Result<(Result<ClangVersion, String>, BTreeSet<String>), sandbox::Error> {
    use ActionKind::*;
    let run = |(job, contents)| {
        let task = Task::new(&job, &contents, Path::new("/"), Limits::default());
        server.run(Task { is_recorded: true, ..task })
    };
    let text = "version __clang_major__ __clang_minor__ __clang_patchlevel__";
    let compile = [Action::new(CompileToBitcode, &[])];
    let opencl = run(one_line_job(Language::OpenCl20, text, &compile, Product::Preprocessed))?;
    let stages =
        [(CompileToBitcode, "-nogpuinc"), (CodegenToRelocatable, ""), (LinkToExecutable, "")];
    let stages = stages.map(|(kind, options)| Action::new(kind, &Text::words(options)));
    let hip = run(one_line_job(Language::Hip, "\n", &stages, Product::CodeObject))?;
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

/// Every comgr library that has been used with this store.
pub fn known_libraries(store: &Store) -> Result<Vec<Text>, Error> {
    Ok(store.memos(TOOLCHAINS)?.into_iter().map(|it| it.compiler.library).collect())
}

/// The version that a ROCm library reports. A failure is not cached, since a dependency may just
/// have been missing.
pub fn library_version(
    store: Option<&Store>,
    library: &Path,
    comgr: Option<&Path>,
) -> Option<String> {
    let ask = || ask_version(library, comgr);
    match store.zip(FileStat::of(library).filter(FileStat::is_stable)) {
        Some((store, stat)) => store.memo(VERSIONS, &stat).or_compute(|_| true, ask),
        None => ask(),
    }
}

/// The digest of bytes read from a file, cached by the stat that the file had before the read.
pub fn digest_of(store: &Store, bytes: &[u8], file: &Path, before: Option<FileStat>) -> Digest {
    let hash = || Digest::of(bytes);
    let stat = before.filter(|stat| FileStat::of(file) == Some(*stat));
    let memo = stat.map(|stat| store.memo(DIGESTS, &(stat, bytes.len())));
    memo.and_then(|memo| memo.or_compute(|_| true, || Some(hash()))).unwrap_or_else(hash)
}
