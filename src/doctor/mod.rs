//! Lists what is installed, tries each compiler, and warns of what is known to go wrong.

mod compare;
mod compiler;
mod fact;
mod kernels;
mod libraries;
mod machine;
mod mixture;
mod variables;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use compare::{Difference, differences, read_facts};
pub use fact::{Fact, Warning};

use crate::job::Limits;
use crate::store::Store;
use crate::toolchain::{Installation, gpus, installations};
use libraries::Library;

pub struct Options<'a> {
    /// None if it cannot be opened; no compiler is tried then.
    pub store: Option<&'a Arc<Store>>,
    pub limits: Limits,
    /// An installation to examine before the default locations.
    pub named: Option<Installation>,
    pub topology: Option<&'a Path>,
}

/// The warnings come last.
pub fn examine(Options { store, limits, named, topology }: Options) -> Vec<Fact> {
    let topology: Option<PathBuf> = topology.map(Into::into).or_else(gpus::topology);
    let (gpus, mut warnings) = machine::gpus(topology.as_deref());
    let mut facts = vec![machine::kernel()];
    let mut seen = Vec::new();
    let targets: Vec<_> = gpus.iter().map(|(target, _)| target.clone()).collect();
    warnings.extend(topology.iter().flat_map(|topology| kernels::overrides(topology)));
    for installation in named.into_iter().chain(installations()) {
        warnings.extend(kernels::warnings(&installation, &targets));
        let libraries: Vec<Library> = libraries::within(&installation, store.map(Arc::as_ref));
        if libraries.iter().all(|library| seen.contains(&library.path)) {
            continue;
        }
        seen.extend(libraries.iter().map(|library| library.path.clone()));
        facts.extend(libraries.iter().map(|library| library.fact(&installation)));
        let tried = libraries.iter().find(|library| library.is_comgr()).zip(store);
        let (trial, toolchain) = tried
            .map(|(comgr, store)| {
                compiler::try_compiler(store, comgr, limits, &targets, &mut warnings)
            })
            .unzip();
        if let (Some((comgr, _)), Some(Fact::Compiler { works: true, .. })) = (tried, &trial) {
            warnings.extend(compiler::try_hiprtcs(&libraries, comgr));
        }
        facts.extend(trial);
        warnings.extend(mixture::warnings(&libraries, toolchain.flatten().as_ref()));
    }
    facts.extend(gpus.into_iter().map(|(arch, cus)| Fact::Gpu { arch, cus }));
    facts.extend(variables::facts());
    warnings.extend(machine::temporary_dir().into_iter().chain(machine::miopen_caches()));
    if !facts
        .iter()
        .any(|fact| matches!(fact, Fact::Library { name, .. } if name == "libamd_comgr"))
    {
        let remedy = "install ROCm, or name a comgr with --comgr";
        warnings.push(Warning::new("no-comgr", "no libamd_comgr was found", remedy));
    }
    for warning in warnings.into_iter().map(Fact::Warning) {
        if !facts.contains(&warning) {
            facts.push(warning);
        }
    }
    facts
}
