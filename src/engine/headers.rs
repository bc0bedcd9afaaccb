//! The headers that go with a comgr: hiprtc's built-in one, and OpenCL's.

use std::fs;
use std::path::{Path, PathBuf};

use super::Error;
use super::probe::{digest_of, library_version, one_line_job};
use super::runner::Runner;
use crate::deps::FileStat;
use crate::job::{Action, ActionKind, DataKind, Input, Job, Language, Limits, Product};
use crate::recipe::BUILTIN_HEADER;
use crate::recipe::opencl_header::use_stub_header;
use crate::sandbox::Task;
use crate::store::{MemoKind, Store};
use crate::toolchain::{BuiltinHeader, Hip, Toolchain, entries_named, own_variables};
use crate::util::{Contents, Text};

/// A smaller directory is read faster than a memo.
const LARGE_DIR: u64 = 8 << 10;

const LISTINGS: MemoKind<(FileStat, Vec<Text>)> = MemoKind::new("listing");
/// Whether the header works, and the files that comgr read with it.
type OpenClHeader = (bool, Vec<(Text, Option<FileStat>)>);
const OPENCL_HEADERS: MemoKind<OpenClHeader> = MemoKind::new("opencl header");

pub fn hip(store: &Store, toolchain: &Toolchain) -> Hip {
    let ask = |library: &Path| library_version(Some(store), library, Some(toolchain.library()));
    Hip::find(toolchain, &|dir, start| listing(store, dir, start), &ask)
}

/// Gives what `entries_named` gives, cached by the directory's stat.
fn listing(store: &Store, dir: &Path, start: &str) -> Vec<PathBuf> {
    let large = fs::metadata(dir).ok().filter(|metadata| metadata.len() >= LARGE_DIR);
    let Some(stat) = large.as_ref().map(FileStat::from).filter(FileStat::is_stable) else {
        return entries_named(dir, start);
    };
    let list = || {
        let entries = Vec::from_iter(entries_named(dir, start).into_iter().map(Text::from));
        // An empty list may mean that the directory could not be read.
        (!entries.is_empty()).then_some((stat, entries))
    };
    let known = store.memo(LISTINGS, &(Text::from(dir), start)).or_compute(|it| it.0 == stat, list);
    known.iter().flat_map(|(_, entries)| entries).map(|it| it.as_path().into()).collect()
}

pub fn builtin_input(store: &Store, header: &BuiltinHeader, contents: &mut Contents) -> Input {
    let digest = digest_of(store, &header.text, &header.library, header.stat);
    Input::named(
        DataKind::Include,
        BUILTIN_HEADER,
        contents.add_hashed(digest, header.text.clone()),
    )
}

pub fn stub_opencl_header_if_needed(
    store: &Store,
    runner: &Runner,
    job: &mut Job,
    contents: &mut Contents,
) -> Result<(), Error> {
    let uses_header = job.actions.iter().any(|it| it.kind == ActionKind::AddPrecompiledHeaders);
    if uses_header && !reads_opencl_header(store, runner)? {
        use_stub_header(job, contents);
    }
    Ok(())
}

/// Whether comgr's precompiled OpenCL header works. The header takes its macros from a file of the
/// clang that built it, which may not be installed. conda's relocation also corrupts that path.
fn reads_opencl_header(store: &Store, runner: &Runner) -> Result<bool, Error> {
    let toolchain = runner.toolchain();
    let memo = store.memo(OPENCL_HEADERS, &toolchain.compiler);
    let is_current = |(_, files): &OpenClHeader| {
        files.iter().all(|(path, stat)| FileStat::of(path.as_path()) == *stat)
    };
    if let Some((works, _)) = memo.get()?.filter(is_current) {
        return Ok(works);
    }
    let actions = [ActionKind::AddPrecompiledHeaders, ActionKind::CompileToBitcode];
    let actions = actions.map(|kind| Action::new(kind, &[]));
    let text = "constant int fence = CLK_LOCAL_MEM_FENCE;";
    let (mut job, contents) = one_line_job(Language::OpenCl20, text, &actions, Product::Bitcode);
    job.environment = toolchain.variables.for_server(&own_variables());
    let task = Task::new(&job, &contents, Path::new("/"), Limits::default());
    let run = runner.run(Task { is_recorded: true, ..task })?;
    if run.manifest.uncacheable.is_none() {
        let files =
            run.manifest.files().map(|(path, _)| (path.clone(), FileStat::of(path.as_path())));
        memo.set(&(run.result().is_some(), files.collect()))?;
    }
    Ok(run.result().is_some())
}
