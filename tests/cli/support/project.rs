//! A user's directory with a store of its own, and running the program in it.

use std::ffi::OsStr;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::OnceLock;

use serde_json::Value;
use tempfile::TempDir;

use super::{Comgr, KERNEL, in_checkout};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_comgr-sandbox");

pub struct Project {
    pub comgr: Comgr,
    root: TempDir,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    /// Its store has no job, but already knows this comgr. That saves hashing it in every test.
    pub fn with(comgr: Comgr) -> Option<Self> {
        static PROBED: [OnceLock<Vec<u8>>; 8] = [const { OnceLock::new() }; 8];
        let project = Self::without_store(comgr)?;
        let database = PROBED[comgr as usize].get_or_init(|| {
            let other = Self::without_store(comgr).unwrap();
            other.write("k.s", "s_endpgm");
            other.run("build k.s --arch gfx999").refuses(2, "unknown target");
            other.database().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
            fs::read(other.store().join("store.sqlite")).unwrap()
        });
        fs::DirBuilder::new().mode(0o700).create(project.store()).unwrap();
        fs::write(project.store().join("store.sqlite"), database).unwrap();
        Some(project)
    }

    pub fn without_store(comgr: Comgr) -> Option<Self> {
        let project =
            Self { comgr: comgr.installed()?, root: tempfile::tempdir_in("/tmp").unwrap() };
        fs::set_permissions(project.root.path(), fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(project.path("")).unwrap();
        fs::create_dir(project.temporary_dir()).unwrap();
        Some(project)
    }

    /// For behaviour that does not depend on comgr's version.
    pub fn any() -> Option<Self> {
        Self::with(Comgr::Distribution)
    }

    /// The three that most tests are run with.
    pub fn each() -> impl Iterator<Item = Self> {
        Self::among([Comgr::V2_4, Comgr::V2_8, Comgr::V3_0])
    }

    /// Only the first, unless `CI` is set.
    pub fn among(versions: impl IntoIterator<Item = Comgr>) -> impl Iterator<Item = Self> {
        let count = if std::env::var_os("CI").is_some() { usize::MAX } else { 1 };
        let announce = |project: &Self| println!("with comgr {}", project.comgr.version());
        versions.into_iter().filter_map(Self::with).take(count).inspect(announce)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("project").join(name)
    }

    pub fn absolute(&self, name: &str) -> String {
        self.path(name).into_os_string().into_string().unwrap()
    }

    pub fn store(&self) -> PathBuf {
        self.root.path().join("store")
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.store().join("store.sqlite")).unwrap()
    }

    pub fn temporary_dir(&self) -> PathBuf {
        self.root.path().join("tmp")
    }

    pub fn litter(&self) -> usize {
        fs::read_dir(self.temporary_dir()).unwrap().count()
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Writes [`KERNEL`] after `preamble`, which is to define `VALUE`.
    pub fn kernel(&self, name: &str, preamble: &str) {
        self.write(name, format!("{preamble}\n{KERNEL}"));
    }

    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.read(name)).into_owned()
    }

    /// Compiles a file of `tests/cli/fixtures` into the project, once for each set of options.
    pub fn cc(&self, fixture: &str, output: &str, options: &[&str]) -> String {
        let source = in_checkout("tests/cli/fixtures").join(fixture);
        let mut hasher = DefaultHasher::new();
        (fs::read(&source).unwrap(), options).hash(&mut hasher);
        let built =
            Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{fixture}-{}", hasher.finish()));
        // A file of this project is in no other test.
        let is_own = options.iter().any(|it| it.contains(self.root.path().to_str().unwrap()));
        fs::create_dir_all(self.path(output).parent().unwrap()).unwrap();
        // `install` writes the file, since a descriptor of ours could make it busy for another thread.
        if built.exists() {
            Ran::of(Command::new("install").arg(&built).arg(self.path(output))).exits(0);
        } else {
            Ran::of(Command::new("cc").arg(source).arg("-o").arg(self.path(output)).args(options))
                .exits(0);
            if !is_own {
                let copy = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
                fs::copy(self.path(output), &copy).unwrap();
                copy.persist(built).unwrap();
            }
        }
        self.absolute(output)
    }

    /// `fixtures/wrapped_comgr.c` around this project's comgr, as an installation in `rocm`.
    pub fn wrapped_comgr(&self, options: &[&str]) -> String {
        let real = self.comgr.library().into_os_string().into_string().unwrap();
        let own = ["-shared", "-fPIC", "-D_GNU_SOURCE", "-Wl,--no-as-needed", &real];
        self.cc("wrapped_comgr.c", "rocm/lib/libamd_comgr.so", &[&own, options].concat())
    }

    pub fn all_shortcuts(&self, id: &str) -> Vec<String> {
        let shown = self.run(&format!("show {id} --json")).exits(0).row();
        serde_json::from_value(shown["shortcuts"].clone()).unwrap()
    }

    /// The shortcuts that a job took, but for those that nearly every job or call takes.
    pub fn shortcuts(&self, id: &str) -> Vec<String> {
        let usual = ["unused-libraries", "same-worker", "trimmed-libraries"];
        self.all_shortcuts(id).into_iter().filter(|it| !usual.contains(&&**it)).collect()
    }

    /// A library to preload, under which a directory named `nfs` seems to be on NFS.
    pub fn pretend_nfs(&self) -> String {
        self.cc("shared_file_system.c", "shared_file_system.so", &["-shared", "-fPIC"])
    }

    /// The program, started through `launcher` if that is not empty.
    pub fn launched_by(&self, launcher: &[&str]) -> Command {
        self.program(&[launcher, &[PROGRAM]].concat())
    }

    /// A shell script that may mount, unseen by others. Its `$0` is the program.
    pub fn mounting(&self, script: &str) -> Option<Command> {
        let launcher = |script| ["unshare", "--map-root-user", "--mount", "sh", "-c", script];
        if Ran::of(&mut self.program(&launcher("mount -t tmpfs none ."))).code != 0 {
            super::comgr::skip("right to make a mount namespace");
            return None;
        }
        Some(self.launched_by(&launcher(script)))
    }

    /// Any program, started where this project's comgr lives.
    pub fn program(&self, words: &[&str]) -> Command {
        let toolchains = in_checkout("scripts/toolchains");
        let way_in = self.comgr.root().map(|(_, way)| vec![toolchains.to_str().unwrap(), way]);
        let words = [&way_in.unwrap_or_default(), words].concat();
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .current_dir(self.path(""))
            .env_clear()
            .env("PATH", "/usr/bin:/bin");
        let passed = ["COMGR_TOOLCHAINS", "CARGO_TARGET_DIR"]
            .map(|name| Some((name, std::env::var_os(name)?)));
        command.envs(passed.into_iter().flatten()).env("TMPDIR", self.temporary_dir());
        command
            .env("COMGR_SANDBOX_STORE", self.store())
            .env("COMGR_SANDBOX_COMGR", self.comgr.library());
        command
    }

    pub fn command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = self.launched_by(&[]);
        command.args(arguments);
        command
    }

    /// The arguments are split at white space.
    pub fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(&line.split_whitespace().collect::<Vec<_>>()))
    }

    /// `build` with no HIP header, for gfx90a, into `out`, as JSON.
    pub fn build_command(&self, line: &str) -> Command {
        let mut command = self.command(&["build", "-nogpuinc", "--arch", "gfx90a", "--json", "-o"]);
        command.arg(self.path("out")).args(line.split_whitespace());
        command
    }

    pub fn build(&self, line: &str) -> Ran {
        Ran::of(&mut self.build_command(line))
    }

    /// Builds, checks whether that was a hit, and returns the output.
    #[track_caller]
    pub fn built(&self, line: &str, cached: bool) -> Vec<u8> {
        assert_eq!(self.build(line).exits(0).row()["cached"], cached, "{line}");
        self.read("out")
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} in: {}", self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(self, words: &str) -> Self {
        assert!(self.stdout.contains(words), "no {words:?} in: {}", self.stdout);
        self
    }

    /// Checks that the program gave up with one line.
    #[track_caller]
    pub fn refuses(self, code: i32, words: &str) {
        assert_eq!(self.stderr.lines().count(), 1, "{}", self.stderr);
        self.exits(code).says(words);
    }

    pub fn rows(&self) -> Vec<Value> {
        let rows: Vec<Value> =
            self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(rows.iter().all(|row| row["schema"] == 1));
        rows
    }

    #[track_caller]
    pub fn row(&self) -> Value {
        let [row] =
            self.rows().try_into().unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr));
        row
    }

    pub fn id(&self) -> String {
        self.row()["id"].as_str().unwrap().into()
    }
}
