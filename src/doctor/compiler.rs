//! Tries one comgr, in the sandbox.

use std::sync::Arc;
use std::time::Duration;

use super::libraries::{HIPRTC, Library};
use super::{Fact, Warning};
use crate::clang::log;
use crate::engine::{CompileOptions, Engine, Error};
use crate::job::{DataKind, Input, Limits, Product, Shortcuts, Target};
use crate::recipe::Pipeline;
use crate::sandbox::hiprtc_failure;
use crate::store::Store;
use crate::toolchain::{Toolchain, compiler_environment};
use crate::util::{Contents, Text};

const KERNEL: &str = "extern \"C\" __attribute__((global)) void k(float *x) { *x *= 2; }\n";
const MAX_TRIAL: Duration = Duration::from_secs(30);

pub fn try_compiler(
    store: &Arc<Store>,
    comgr: &Library,
    limits: Limits,
    gpus: &[Target],
    warnings: &mut Vec<Warning>,
) -> (Fact, Option<Toolchain>) {
    let limits = Limits { time: limits.time.min(MAX_TRIAL), ..limits };
    let engine = Engine::new(store, &comgr.path).map_err(|error| error.to_string());
    let failure = engine.as_ref().map_err(String::clone).and_then(|engine| {
        check(engine, limits, gpus, warnings).map_err(|error| error.to_string())?
    });
    if let Err(reason) = &failure {
        let problem = format!("{} cannot compile a small kernel: {reason}", comgr.shown());
        let (cause, remedy) = match reason.contains("Unknown command line argument") {
            true => (
                "; comgr passes an option that only AMD's fork of LLVM has, and this one was built with another",
                "install another release or build of comgr; installing this one again will not help",
            ),
            false => ("", "install it again, with the LLVM that it was built with"),
        };
        warnings.push(Warning::new("broken-comgr", problem + cause, remedy));
    }
    let toolchain = engine.ok().map(|engine| engine.toolchain().clone());
    let (version, clang) = toolchain
        .as_ref()
        .map(|it| (it.compiler.comgr.to_string(), it.compiler.clang.to_string()))
        .unzip();
    let (path, works) = (comgr.shown().to_string(), failure.is_ok());
    (Fact::Compiler { path, comgr: version, clang, works }, toolchain)
}

/// hiprtc's built-in header and options suit one range of clang releases.
pub fn try_hiprtcs(libraries: &[Library], comgr: &Library) -> Vec<Warning> {
    let warning = |hiprtc: &Library| {
        let reason = Text::from(hiprtc_failure(&hiprtc.path, Some(&comgr.path))?);
        let problem = format!(
            "{} cannot compile a small kernel with {}: {reason}",
            hiprtc.shown(),
            comgr.shown()
        );
        let remedy = "install hiprtc and comgr of one release, and programs that were built for it";
        Some(Warning::new("broken-hiprtc", problem, remedy))
    };
    libraries.iter().filter(|it| it.name == HIPRTC).filter_map(warning).collect()
}

fn check(
    engine: &Engine,
    limits: Limits,
    gpus: &[Target],
    warnings: &mut Vec<Warning>,
) -> Result<Result<(), String>, Error> {
    let toolchain = engine.toolchain();
    let library = &toolchain.compiler.library;
    let clang = toolchain.compiler.clang.major;
    let (known, unknown): (Vec<_>, Vec<_>) =
        gpus.iter().partition(|gpu| toolchain.check(gpu).is_ok());
    warnings.extend(unknown.iter().map(|gpu| {
        let remedy = "install a newer ROCm, or set HSA_OVERRIDE_GFX_VERSION to a supported GPU of its family";
        Warning::new("unknown-gpu", format!("{library} does not know this machine's {gpu}"), remedy)
    }));
    let target = known.first().map_or_else(Target::fallback, |gpu| (*gpu).clone());
    let compiled = compile(engine, limits, &target, KERNEL, Product::CodeObject)?;
    let mut warn =
        |check, problem, remedy: &str| warnings.push(Warning::new(check, problem, remedy));
    let needs_cpp = "#if !__has_include(<limits>)\n#error\n#endif\n";
    if compiled.is_ok()
        && compile(engine, limits, &target, needs_cpp, Product::Preprocessed)?.is_err()
    {
        let problem = format!(
            "{library} finds no C++ standard headers, which some of MIOpen's kernels include"
        );
        let remedy =
            "install the libstdc++ development package of the newest GCC that is installed";
        warn("c++-headers", problem, remedy);
    }
    let hip = engine.hip();
    if let Some(header) = hip.builtin.filter(|header| header.text.is_empty()) {
        let problem = format!(
            "hiprtc's built-in header in {} is empty, so no kernel that it compiles knows `__global__`",
            Text::from(header.library)
        );
        let remedy = "install another release or build of HIP; this package is faulty";
        warn("empty-hiprtc-header", problem, remedy);
    }
    if hip.system.is_none() {
        let problem = format!(
            "HIP's and clang {clang}'s headers are not both installed with {library}, so only hiprtc's built-in header can be used"
        );
        let remedy = "for code that is written for hipcc, install HIP's development files";
        warn("clang-headers", problem, &format!("{remedy} and clang {clang}"));
    }
    for lack in engine.lacks() {
        let remedy = "use Linux 5.13 or later, and a container profile that allows it";
        warn("confinement", format!("this kernel has no {lack}"), remedy);
    }
    Ok(compiled)
}

fn compile(
    engine: &Engine,
    limits: Limits,
    target: &Target,
    source: &str,
    product: Product,
) -> Result<Result<(), String>, Error> {
    let toolchain = engine.toolchain();
    let mut contents = Contents::default();
    let inputs =
        vec![Input::named(DataKind::Source, "doctor.hip", contents.add(source.as_bytes()))];
    let options = Text::words("-Qunused-arguments -nogpuinc -O3");
    let environment = compiler_environment(toolchain);
    let job = Pipeline::Hip.job(toolchain.compiler.comgr, target, &options, inputs, &environment);
    let job = job.stopping_at(product).expect("the job has a front end");
    let options = CompileOptions { limits, shortcuts: Shortcuts::None, ..Default::default() };
    let run = engine.trial("/", &job, &contents, &options)?;
    // A signature has no names, and here they are the point.
    let said = run.outcome.crash().and_then(|crash| {
        Some(format!("{}: {}", crash.kind, Text::from(&**crash.message.as_ref()?)))
    });
    Ok(run
        .result()
        .map(drop)
        .ok_or_else(|| said.unwrap_or_else(|| log::reason(&run.outcome, &run.log))))
}
