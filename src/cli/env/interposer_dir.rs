//! Where `env` keeps the interposer.
//!
//! If the file is missing or unreadable, the loader complains at each program's start. So it is kept out
//! of the cache directory, which users delete, and where other nodes and other users find it too.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::cli::common::Common;
use crate::cli::failure::Failure;
use crate::cli::print;
use crate::intercept::Interposer;
use crate::server::Address;
use crate::toolchain::path_variable;
use crate::util::Text;
use crate::util::file_system::identity;

/// For root, whose home is closed to the user that a Dockerfile or `su` goes on to.
const SYSTEM_DIR: &str = "/usr/local/lib/comgr-sandbox";

pub fn install(named: Option<&Path>, common: &Common) -> Result<Interposer, Failure> {
    let store = common.store_dir().and_then(|dir| std::path::absolute(dir).ok());
    let is_root = rustix::process::geteuid().is_root();
    if let Some(dir) = named {
        let dir = std::path::absolute(dir).map_err(Failure::usage)?;
        create_readable(&dir, true);
        return Interposer::install([dir]).map_err(Failure::usage);
    }
    let data = path_variable("XDG_DATA_HOME").map(|data| data.join("comgr-sandbox"));
    let at_home = path_variable("HOME").map(|home| home.join(".local/share/comgr-sandbox"));
    let needs_system = is_root && data.is_none() && at_home.as_deref().is_some_and(is_closed_above);
    let own = needs_system.then(|| SYSTEM_DIR.into()).into_iter().chain(data.or(at_home));
    let own = own.filter(|dir: &PathBuf| dir.is_absolute()).inspect(|dir| {
        // A store's mode says who may read its sources.
        if store
            .as_ref()
            .is_none_or(|it| it != dir && identity(it).is_none_or(|it| identity(dir) != Some(it)))
        {
            create_readable(dir, is_root);
        }
    });
    Ok(Interposer::install(own.chain(store.clone()).chain(Address::dirs()))?)
}

/// Whatever the umask. Missing parents are private unless `is_public`, as other programs' data may
/// come to lie in them. Installing reports any failure.
fn create_readable(dir: &Path, is_public: bool) {
    let missing = Vec::from_iter(dir.ancestors().take_while(|it| !it.exists()));
    let _ = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    let holds_only_ours = || {
        let mut names = fs::read_dir(dir).into_iter().flatten().flatten().map(|it| it.file_name());
        dir.ends_with("comgr-sandbox") && names.all(|name| Interposer::is_named_so(&name))
    };
    let opened = missing.into_iter().take(if is_public { usize::MAX } else { 1 });
    for dir in opened.chain(is_closed(dir).then_some(dir).filter(|_| holds_only_ours())) {
        let _ = fs::set_permissions(dir, Permissions::from_mode(0o755));
    }
}

fn is_closed(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.is_dir() && found.permissions().mode() & 0o001 == 0)
}

fn is_closed_above(path: &Path) -> bool {
    path.ancestors().skip(1).any(is_closed)
}

pub fn warn_if_private(interposer: &Path) {
    let executable = std::env::current_exe().unwrap_or_default();
    for (file, remedy) in [
        (interposer, "name another directory with --interposer-dir"),
        (&executable, "install comgr-sandbox elsewhere, and run it from there"),
    ] {
        if let Some(dir) = file.ancestors().find(|dir| is_closed(dir)) {
            let [file, dir] = [file, dir].map(Text::from);
            print::warning(format!("other users cannot enter {dir}, and need {file}; {remedy}"));
        }
    }
}
