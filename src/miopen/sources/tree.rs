//! The sources in a checkout of MIOpen, as its build would embed them.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::ByteSlice;

use crate::clang::scan::included_name;
use crate::miopen::{Error, Version};
use crate::toolchain::miopen_checkout::{KERNEL_DIRS, MAX_ENTRIES, files_by_name};

/// Where a checkout keeps its kernels: MIOpen's own repository, or the one of all ROCm's libraries.
const ROOTS: [&str; 2] = ["", "projects/miopen"];
const MAX_SOURCE: usize = 64 << 20;

pub struct Tree {
    pub version: Option<Version>,
    /// MIOpen's directory, if that is in a git repository of its own or of ROCm's libraries.
    repository: Option<PathBuf>,
    /// MIOpen knows its files by their names alone.
    files: HashMap<String, PathBuf>,
}

fn checkout_root(dir: &Path) -> Option<PathBuf> {
    ROOTS.map(|root| dir.join(root)).into_iter().find(|root| root.join(KERNEL_DIRS[0]).is_dir())
}

impl Tree {
    pub fn is_checkout(dir: &Path) -> bool {
        checkout_root(dir).is_some()
    }

    /// Any other directory is taken to hold the kernels themselves.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let root = checkout_root(dir);
        let dirs = match &root {
            Some(root) => KERNEL_DIRS.map(|kernels| root.join(kernels)).into(),
            None => vec![dir.into()],
        };
        let files = files_by_name(&dirs).ok_or_else(|| {
            Error::bad_input(
                dir,
                format!("holds more than {MAX_ENTRIES} files, so it is not MIOpen's source"),
            )
        })?;
        if files.is_empty() {
            return Err(Error::bad_input(dir, "holds neither libMIOpen nor any kernel's source"));
        }
        let project = fs::read_to_string(root.as_deref().unwrap_or(dir).join("CMakeLists.txt"))
            .unwrap_or_default();
        let version = project.split_once("rocm_setup_version(").and_then(|(_, rest)| {
            let number = rest.split(')').next()?.split_whitespace().nth(1)?;
            Version::parse(&format!("{number}."))
        });
        // Any other repository around it has commits that say nothing of MIOpen.
        let is_versioned = |root: &PathBuf| {
            let top = root.ancestors().nth(2).filter(|_| root.ends_with(ROOTS[1]));
            top.into_iter().chain([&**root]).any(|top| top.join(".git").exists())
        };
        let repository = root.and_then(|root| root.canonicalize().ok()).filter(is_versioned);
        Ok(Self { version, repository, files })
    }

    pub fn commit(&self) -> Option<String> {
        self.git(&["rev-parse", "--verify", "HEAD"])
    }

    /// False too if the repository lacks that commit.
    pub fn has_kernels_of(&self, commit: &str) -> bool {
        let compare = ["diff-tree", "--quiet", "-r", commit, "HEAD", "--"];
        self.git(&[&compare[..], &KERNEL_DIRS].concat()).is_some()
    }

    fn git(&self, arguments: &[&str]) -> Option<String> {
        let mut git = Command::new("git");
        git.args(arguments).current_dir(self.repository.as_ref()?);
        let output = git.env_remove("GIT_DIR").env("GIT_NO_LAZY_FETCH", "1").output().ok()?;
        output.status.success().then(|| output.stdout.trim_ascii().to_str_lossy().into_owned())
    }

    pub fn header(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.files.get(name)?).ok()
    }

    /// With the includes of OpenCL and assembly in place, since MIOpen passes those no headers.
    pub fn source(&self, name: &str) -> Option<Vec<u8>> {
        let path = self.files.get(name)?;
        if name.ends_with(".cpp") {
            return fs::read(path).ok();
        }
        let mut text = Vec::new();
        self.inline(&mut vec![path.clone()], name.ends_with(".s"), &mut text)?;
        Some(text)
    }

    /// Copies the last file of `open`. An include that is not found stays, for the compiler to judge.
    fn inline(&self, open: &mut Vec<PathBuf>, is_assembly: bool, text: &mut Vec<u8>) -> Option<()> {
        let bytes = fs::read(open.last()?).ok()?;
        for line in bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).lines() {
            let name = match is_assembly {
                true => line
                    .trim_ascii_start()
                    .strip_prefix(b".include")
                    .and_then(|rest| rest.split_str("\"").nth(1)),
                false => included_name(line).map(|(name, _)| name),
            };
            match name.and_then(|name| self.included(open, &name.to_str_lossy())) {
                Some(file) if open.contains(&file) => {}
                Some(file) if text.len() < MAX_SOURCE => {
                    open.push(file);
                    self.inline(open, is_assembly, text)?;
                    open.pop();
                }
                _ => text.extend([line, b"\n"].concat()),
            }
        }
        Some(())
    }

    fn included(&self, open: &[PathBuf], name: &str) -> Option<PathBuf> {
        let beside = [open.first(), open.last()].map(|file| Some(file?.parent()?.join(name)));
        let mut places = beside.into_iter().flatten().chain(self.files.get(name).cloned());
        places.find(|path| path.is_file())?.canonicalize().ok()
    }
}
