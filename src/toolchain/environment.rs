//! The variables that reach the compiler. All others are scrubbed, so they cannot change a result.

use std::path::Path;

use super::layout::prefix_of;
use crate::job::{Environment, VARIABLES};
use crate::util::Text;

const NOWHERE: &str = "/nonexistent/comgr-sandbox";

/// Those of some process's variables that reach the compiler.
pub fn environment_among(value_of: impl Fn(&str) -> Option<Text>) -> Environment {
    let entry = |name: &str| Some((name.into(), value_of(name).filter(|value| !value.is_empty())?));
    VARIABLES.into_iter().filter_map(entry).collect()
}

pub fn own_environment() -> Environment {
    environment_among(|name| std::env::var_os(name).map(Text::from))
}

/// The environment for jobs that we plan, as opposed to intercepted ones.
pub fn compiler_environment(library: &Path) -> Environment {
    let mut environment = own_environment();
    // For a root of /usr, comgr adds `-isystem /usr/include`. That puts the C headers before the
    // C++ ones, whose `#include_next` then fails; they are on the search path anyway.
    let rocm_root = environment.get("ROCM_PATH").map_or(prefix_of(library), Text::as_path);
    if rocm_root == Path::new("/usr") {
        environment.insert("ROCM_PATH".into(), NOWHERE.into());
    }
    environment.retain(|name, root| name != "HIP_PATH" || root.as_path() != Path::new("/usr"));
    environment
}
