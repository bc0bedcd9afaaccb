//! The system calls that change files, and the paths that one of them names.

use std::fs::{self, File};
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::{O_CREAT, O_EXCL, O_RDWR, O_TRUNC, O_WRONLY, c_int, c_long};

use crate::util::Text;

pub const WRITE_FLAGS: c_int = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// It fails if the name exists.
    Create,
    Write {
        creates: bool,
        truncates: bool,
    },
    Remove,
    /// The old name in a rename or a link.
    Move,
    /// The new name in a rename.
    Replace,
    /// Sets the mode, the owner, the times or an extended attribute.
    SetAttribute,
    ChangeDir,
}

/// The positions of the arguments that name a file.
#[derive(Clone, Copy)]
enum Name {
    Path(usize),
    /// A directory's descriptor, and then a path.
    At(usize),
    Descriptor,
    SocketAddress,
}

const OPEN: Effect = Effect::Write { creates: false, truncates: false };

#[rustfmt::skip]
const CALLS: &[(&[c_long], Name, Effect)] = {
    use {Effect::*, Name::*, libc::*};
    &[
        (&[SYS_open, SYS_creat, SYS_truncate], Path(0), OPEN),
        (&[SYS_openat, SYS_openat2], At(0), OPEN),
        (&[SYS_rename, SYS_link], Path(0), Move),
        (&[SYS_renameat, SYS_renameat2, SYS_linkat], At(0), Move),
        (&[SYS_rename], Path(1), Replace),
        (&[SYS_renameat, SYS_renameat2], At(2), Replace),
        (&[SYS_mkdir, SYS_mknod], Path(0), Create),
        (&[SYS_mkdirat, SYS_mknodat], At(0), Create),
        (&[SYS_symlink, SYS_link], Path(1), Create),
        (&[SYS_symlinkat], At(1), Create),
        (&[SYS_linkat], At(2), Create),
        (&[SYS_bind], SocketAddress, Create),
        (&[SYS_unlink, SYS_rmdir], Path(0), Remove),
        (&[SYS_unlinkat], At(0), Remove),
        (&[SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes], Path(0), SetAttribute),
        (&[SYS_setxattr, SYS_lsetxattr, SYS_removexattr, SYS_lremovexattr], Path(0), SetAttribute),
        (&[SYS_fchmodat, SYS_fchmodat2, SYS_fchownat, SYS_futimesat, SYS_utimensat], At(0), SetAttribute),
        (&[SYS_SETXATTRAT, SYS_REMOVEXATTRAT], At(0), SetAttribute),
        (&[SYS_fchmod, SYS_fchown, SYS_fsetxattr, SYS_fremovexattr], Descriptor, SetAttribute),
        (&[SYS_chdir], Path(0), ChangeDir),
        (&[SYS_fchdir], Descriptor, ChangeDir),
    ]
};

/// Each call's number, and for `open` the position of its flags.
pub fn watched() -> impl Iterator<Item = (u32, Option<usize>)> {
    let numbers = CALLS.iter().flat_map(|(numbers, ..)| *numbers);
    numbers.map(|number| (*number as u32, open_flags_at(*number)))
}

fn open_flags_at(number: c_long) -> Option<usize> {
    match number {
        libc::SYS_open => Some(1),
        libc::SYS_openat => Some(2),
        _ => None,
    }
}

pub struct Call {
    pub accesses: Vec<Access>,
    /// For `unlinkat`.
    pub unlink_flags: u32,
    pub sets_owner: bool,
}

pub struct Access {
    pub effect: Effect,
    /// Canonical. `None` if it cannot be read or its directory is missing, and for the likes of `/dev/stdout`.
    pub path: Option<PathBuf>,
    /// The descriptor that the path is relative to, and its link in `/proc`.
    pub base: Option<(RawFd, PathBuf)>,
}

struct Caller {
    process: PathBuf,
    arguments: [u64; 6],
}

impl Call {
    pub fn read(pid: u32, number: c_long, arguments: [u64; 6]) -> Self {
        let caller = Caller { process: format!("/proc/{pid}").into(), arguments };
        let rows = CALLS.iter().filter(|(numbers, ..)| numbers.contains(&number));
        let access = |&(_, name, effect)| caller.access(name, caller.refine(number, effect)?);
        let unlink_flags = if number == libc::SYS_unlinkat { arguments[2] as u32 } else { 0 };
        let sets_owner = [libc::SYS_chown, libc::SYS_lchown, libc::SYS_fchown, libc::SYS_fchownat]
            .contains(&number);
        Self { accesses: rows.filter_map(access).collect(), unlink_flags, sets_owner }
    }
}

impl Caller {
    /// Up to the end of the mapping.
    fn memory(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let length =
            File::open(self.process.join("mem")).ok()?.read_at(&mut bytes, address).ok()?;
        bytes.truncate(length);
        Some(bytes)
    }

    /// `None` for a call that only reads.
    fn refine(&self, number: c_long, effect: Effect) -> Option<Effect> {
        let flags = match number {
            libc::SYS_creat => O_CREAT | O_TRUNC,
            libc::SYS_openat2 => {
                c_int::from_le_bytes(self.memory(self.arguments[2], 4)?.try_into().ok()?)
            }
            // It exchanges the files, or does not replace one.
            libc::SYS_renameat2 if self.arguments[4] != 0 => return Some(Effect::Move),
            _ => match open_flags_at(number) {
                Some(at) => self.arguments[at] as c_int,
                None => return Some(effect),
            },
        };
        let has = |wanted| flags & wanted == wanted;
        let write = Effect::Write { creates: has(O_CREAT), truncates: has(O_TRUNC) };
        (flags & WRITE_FLAGS != 0).then_some(if has(O_CREAT | O_EXCL) {
            Effect::Create
        } else {
            write
        })
    }

    fn access(&self, name: Name, effect: Effect) -> Option<Access> {
        let arguments = self.arguments;
        let text_at = |address| self.memory(address, libc::PATH_MAX as usize);
        let (descriptor, text) = match name {
            Name::Path(at) => (None, text_at(arguments[at])),
            Name::At(at) if arguments[at + 1] != 0 => {
                (Some(arguments[at]), text_at(arguments[at + 1]))
            }
            Name::At(_) | Name::Descriptor => (Some(arguments[0]), Some(Vec::new())),
            Name::SocketAddress => {
                let address = self.memory(
                    arguments[1],
                    (arguments[2] as usize).min(size_of::<libc::sockaddr_un>()),
                )?;
                (None, Some(address.strip_prefix(&(libc::AF_UNIX as u16).to_le_bytes())?.into()))
            }
        };
        let text = text.and_then(|text| text.split(|byte| *byte == 0).next().map(Text::from));
        let is_relative = text.as_ref().is_some_and(|it| it.as_path().is_relative());
        let descriptor =
            descriptor.map(|it| it as RawFd).filter(|it| is_relative && *it != libc::AT_FDCWD);
        let base = descriptor.map(|it| (it, self.process.join(format!("fd/{it}"))));
        let start = base.as_ref().map_or(self.process.join("cwd"), |(_, link)| link.clone());
        let path = text.and_then(|text| {
            let start = if is_relative { fs::read_link(start).ok()? } else { "/".into() };
            resolve(&start.join(text.as_path()).components().collect::<PathBuf>(), effect)
        });
        Some(Access { effect, path, base })
    }
}

pub fn is_special(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|it| path.starts_with(it)) && !path.starts_with("/dev/shm")
}

fn resolve(path: &Path, effect: Effect) -> Option<PathBuf> {
    let is_file = |path: &&Path| path.is_absolute() && !is_special(path);
    let path = Some(path).filter(is_file)?;
    let unfollowed = |path: &Path| match path.file_name() {
        Some(name) => Some(path.parent()?.canonicalize().ok()?.join(name)),
        None => path.canonicalize().ok(),
    };
    let resolved = match (effect, fs::read_link(path)) {
        (Effect::Write { .. } | Effect::SetAttribute | Effect::ChangeDir, Ok(target)) => {
            let target = path.parent()?.join(target);
            let target = Some(&*target).filter(is_file)?;
            target.canonicalize().ok().or_else(|| unfollowed(target))
        }
        _ => unfollowed(path),
    };
    resolved.filter(|path| is_file(&&**path))
}
