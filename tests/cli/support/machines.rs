//! A colleague's machine: an empty store, another user, and the same ROCm at another path.

use std::fs;
use std::process::Command;

use super::miopen::GFX90A;
use super::{Comgr, PROGRAM, Project, Ran};

const USER: &str = "54321";

impl Project {
    /// The words that start a command there. Its files are in the directory `name`.
    pub fn other_machine(&self, name: &str, moves_rocm: bool) -> Vec<String> {
        let home = self.absolute(name);
        fs::create_dir_all(format!("{home}/tmp")).unwrap();
        let mut words = format!(
            "env HOME={home} TMPDIR={home}/tmp COMGR_SANDBOX_STORE={home}/store \
             MIOPEN_CUSTOM_CACHE_DIR={home}/cache MIOPEN_USER_DB_PATH={home}/db"
        );
        if moves_rocm {
            let (lib, library) = (format!("{home}/rocm/lib"), self.comgr.library());
            let library = library.file_name().unwrap().to_str().unwrap();
            if self.comgr == Comgr::V2_8 {
                self.comgr.install_copy(format!("{home}/rocm").as_ref());
                fs::copy(self.hiprtc(), format!("{lib}/libhiprtc.so.6")).unwrap();
            } else {
                fs::create_dir_all(&lib).unwrap();
                fs::copy(self.comgr.beside(library), format!("{lib}/{library}")).unwrap();
            }
            words += &format!(" LD_LIBRARY_PATH={lib} COMGR_SANDBOX_COMGR={lib}/{library}");
        }
        // The checkout may be closed to other users.
        let program = format!("{home}/comgr-sandbox");
        Ran::of(Command::new("install").args([PROGRAM, &program])).exits(0);
        if rustix::process::geteuid().is_root() {
            Ran::of(Command::new("chown").args(["-Rh", USER, &home])).exits(0);
            words += &format!(" setpriv --reuid {USER} --regid {USER} --clear-groups");
        }
        words.split_whitespace().chain([&*program]).map(String::from).collect()
    }

    /// The rig for an MI210 under `run`, as started by `program`, with an empty kernel cache.
    pub fn rig_under_run(&self, workload: &str, program: &[String], options: &str) -> Command {
        let cache = tempfile::tempdir_in(self.path("")).unwrap().keep();
        let mut command = self.rig(&["jit", cache.to_str().unwrap(), GFX90A, workload]);
        command.args(program).args(["run", "--json"]).args(options.split_whitespace()).arg("--");
        // Its default, which another user can enter.
        command.env_remove("RIG_BUILD");
        command
    }
}
