//! Undoes what comgr does differently from clang.

use crate::job::{ActionKind, ClangVersion, ComgrVersion, Job, Language};
use crate::util::Text;

const LINK_LIBRARIES_FIRST: &str = "-Xclang -mno-link-builtin-bitcode-postopt";
const NO_SECOND_OPTIMIZER: &str = "-Xclang -disable-llvm-passes";
/// The first that has `LINK_LIBRARIES_FIRST`. With an earlier one, only the second optimizer is sure
/// to inline the libraries.
const FIRST_CLANG: u32 = 19;

/// comgr optimizes the source, links the device libraries, and optimizes again in code generation.
/// clang links them first, and optimizes once.
pub fn optimize_once(mut job: Job, clang: ClangVersion) -> Job {
    let compile = job.actions.iter().position(|it| it.kind == ActionKind::CompileWithDeviceLibs);
    let Some(compile) = compile.filter(|_| clang.major >= FIRST_CLANG) else { return job };
    for action in &mut job.actions[compile..] {
        action.recipe_options.extend(Text::words(match action.kind {
            ActionKind::CompileWithDeviceLibs => LINK_LIBRARIES_FIRST,
            ActionKind::CodegenToRelocatable => NO_SECOND_OPTIMIZER,
            _ => "",
        }));
    }
    job
}

pub fn optimizes_once(job: &Job) -> bool {
    job.actions.iter().any(|it| it.recipe_options.ends_with(&Text::words(LINK_LIBRARIES_FIRST)))
}

/// clang has always refused an undefined symbol in HIP, and an old comgr does not.
pub fn refuse_undefined_symbols(mut job: Job, comgr: ComgrVersion) -> Job {
    if job.language == Some(Language::Hip) && comgr < ComgrVersion::LINKS_HIP_LIBRARIES {
        for action in job.actions.iter_mut().filter(|it| it.kind == ActionKind::LinkToExecutable) {
            action.recipe_options.push("-Wl,--no-undefined".into());
        }
    }
    job
}

/// For a job that begins with IR. comgr would delete every function that no kernel calls.
pub fn keep_ir_functions(mut job: Job) -> Job {
    for action in job.actions.iter_mut().filter(|it| it.kind == ActionKind::CodegenToRelocatable) {
        action.recipe_options.extend(Text::words("-mllvm -amdgpu-internalize-symbols=0"));
    }
    job
}
