//! Whether the installed libraries have code for each GPU.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Warning;
use crate::clang::offload_bundle;
use crate::job::Target;
use crate::miopen::Gpu;
use crate::toolchain::gpus::OVERRIDE_VARIABLE as OVERRIDE;
use crate::toolchain::{Installation, entries_named, gpus, path_variable, prefix_of};
use crate::util::Text;
use crate::util::mapped::map_file;

/// The processors that one library has code for.
struct Holding {
    check: &'static str,
    name: &'static str,
    place: PathBuf,
    processors: BTreeSet<String>,
}

pub fn warnings(installation: &Installation, gpus: &[Target]) -> Vec<Warning> {
    if gpus.is_empty() {
        return Vec::new();
    }
    let tensile = |check, name, stem: &str, variable| {
        let place = tensile_dir(&installation.library(&format!("lib{stem}"))?, stem, variable);
        Some(Holding { check, name, processors: named_in(&place), place })
    };
    let embedded = |check, name, stem| {
        let place = installation.library(stem)?;
        Some(Holding { check, name, processors: embedded_in(&place)?, place })
    };
    let holdings = [
        tensile("rocblas-kernels", "rocBLAS", "rocblas", "ROCBLAS_TENSILE_LIBPATH"),
        tensile("hipblaslt-kernels", "hipBLASLt", "hipblaslt", "HIPBLASLT_TENSILE_LIBPATH"),
        embedded("miopen-kernels", "MIOpen", "libMIOpen"),
        embedded("pytorch-kernels", "PyTorch", "libtorch_hip"),
    ];
    let lacking =
        holdings.iter().flatten().flat_map(|it| gpus.iter().filter_map(|gpu| it.warning(gpu)));
    let miopen = installation.library("libMIOpen");
    lacking.chain(gpus.iter().filter_map(|gpu| uncached(miopen.as_ref()?, gpu))).collect()
}

impl Holding {
    fn warning(&self, gpu: &Target) -> Option<Warning> {
        let Self { check, name, place, processors } = self;
        let serves = |held: &String| {
            *held == gpu.processor || held == "amdgcnspirv" || Some(&**held) == gpu.generic()
        };
        if processors.iter().any(serves) {
            return None;
        }
        let is_overridden = path_variable(OVERRIDE).is_some_and(|it| is_version(&it.into()));
        let renamed =
            if is_overridden { format!(", which {OVERRIDE} asks for,") } else { String::new() };
        let held = match Vec::from_iter(processors.iter().cloned()).join(" ") {
            list if list.is_empty() => "nor for any other".into(),
            list => format!("only for {list}"),
        };
        let problem =
            format!("{name} has no kernels for {gpu}{renamed} in {}, {held}", Text::from(&**place));
        let is_alike = |held: &&String| {
            held.parse::<Target>()
                .is_ok_and(|it| it.generic().is_some() && it.generic() == gpu.generic())
        };
        let other = match processors.iter().find(is_alike).and_then(|it| gpus::version_of(it)) {
            Some([major, minor, stepping]) => {
                format!(", or try {OVERRIDE}={major}.{minor}.{stepping}")
            }
            None if is_overridden => format!(", or unset {OVERRIDE}"),
            None => String::new(),
        };
        Some(Warning::new(check, problem, format!("install a {name} that was built for it{other}")))
    }
}

fn is_version(value: &Text) -> bool {
    value.lossy().split('.').map(|part| part.parse::<u32>().is_ok()).eq([true; 3])
}

fn tensile_dir(library: &Path, stem: &str, variable: &str) -> PathBuf {
    let own = library.with_file_name(stem);
    let versioned = entries_named(&own, "").into_iter().map(|dir| dir.join("library"));
    let mut dirs =
        path_variable(variable).into_iter().chain([own.join("library")]).chain(versioned);
    dirs.find(|dir| dir.is_dir()).unwrap_or(own.join("library"))
}

/// Tensile's files, or their directories, are named for their processors.
fn named_in(dir: &Path) -> BTreeSet<String> {
    let names = entries_named(dir, "")
        .into_iter()
        .filter_map(|file| Some(file.file_name()?.to_str()?.to_owned()));
    let processor = |name: String| {
        let rest = &name[name.find("gfx")?..];
        let generic = rest.split_once("-generic").map(|(family, _)| format!("{family}-generic"));
        generic.or(rest.split(['_', '-', '.']).next().map(String::from))
    };
    names.filter_map(processor).collect()
}

/// `None` if it embeds no code, or keeps it in a form that is not known.
fn embedded_in(library: &Path) -> Option<BTreeSet<String>> {
    let bytes = map_file(library).ok()?;
    Some(offload_bundle::processors(offload_bundle::in_host_file(&bytes)?))
        .filter(|it| !it.is_empty())
}

/// MIOpen compiles the kernels that its system cache lacks.
fn uncached(library: &Path, gpu: &Target) -> Option<Warning> {
    let dir = path_variable("MIOPEN_SYSTEM_DB_PATH")
        .unwrap_or(prefix_of(library).join("share/miopen/db"));
    let caches =
        entries_named(&dir, "gfx").into_iter().filter(|it| it.extension() == Some("kdb".as_ref()));
    let held =
        Vec::from_iter(caches.filter_map(|it| Gpu::from_file_name(it.file_name()?.to_str()?)));
    (!held.is_empty() && held.iter().all(|it| it.target.processor != gpu.processor)).then(|| {
        let problem = format!(
            "MIOpen's caches in {} are not for {gpu}, so it compiles each kernel at first use",
            Text::from(dir)
        );
        Warning::new(
            "miopen-kernels",
            problem,
            "make one with `comgr-sandbox capture` and `prewarm`",
        )
    })
}

/// Code for another family has other instructions, and faults on the GPU.
pub fn overrides(topology: &Path) -> Vec<Warning> {
    let Some(value) = path_variable(OVERRIDE).map(Text::from) else { return Vec::new() };
    if !is_version(&value) {
        let problem =
            format!("{OVERRIDE}={value} is not a version, and keeps the runtime from starting");
        return vec![Warning::new(
            "gfx-override",
            problem,
            "give three numbers, such as 10.3.0 for gfx1030",
        )];
    }
    let family = |gpu: &Target| gpu.generic().map_or(gpu.processor.clone(), String::from);
    let pairs = gpus::listed_as(topology, None).into_iter().zip(gpus::listed_in(topology));
    let mismatched = pairs.filter(|((real, _), (seen, _))| family(real) != family(seen));
    let warn = |((real, _), (seen, _))| {
        let problem = format!(
            "{OVERRIDE}={value} runs code for {seen} on a {real}, which is of another family"
        );
        Warning::new(
            "gfx-override",
            problem,
            "unset it, or hide that GPU with ROCR_VISIBLE_DEVICES",
        )
    };
    mismatched.map(warn).collect()
}
