//! MIOpen's find-db and its tuning database: sharing them between runs, and installing them for a site.

mod session;
mod system;
mod text;

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::toolchain::path_variable;
use crate::util::file_system::shared_kind;
use crate::util::{Digest, Text};
pub use session::{FindCounts, FindSession};
pub use system::install_find_results;

pub const USER_DB_VARIABLE: &str = "MIOPEN_USER_DB_PATH";

/// Where MIOpen would keep its user databases. It avoids a home directory on a network file system.
pub fn user_db_dir() -> Option<PathBuf> {
    let home = std::env::home_dir();
    let named = path_variable(USER_DB_VARIABLE).map(|dir| match (dir.strip_prefix("~"), &home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => dir.clone(),
    });
    named.or_else(|| {
        let home = home?;
        Some(shared_kind(&home).map_or(home.join(".config/miopen"), |_| std::env::temp_dir()))
    })
}

/// The variables that turn solvers on and off. The fastest of some solvers is not the fastest of all.
fn solver_settings() -> BTreeMap<String, Text> {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into())));
    variables.filter(|(name, _)| name.starts_with("MIOPEN_DEBUG_")).collect()
}

fn scope_of(settings: &BTreeMap<String, Text>) -> Digest {
    Digest::of_value(settings)
}
