//! Points MIOpen at the scratch directory, and marks its compiles as the ones that may get a placeholder.
//!
//! A job script or the program itself may set MIOpen's variables again at any time, and a placeholder
//! must not reach the user's cache. So MIOpen's own `getenv` is answered here.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::elf::{LinkMap, Symbol};
use crate::settings::{CACHE_DIR, CACHE_VARIABLE, DATABASE_DIR, DATABASE_VARIABLE};
use crate::settings::{DISABLING_VARIABLE, MIOPEN_FILE, TUNING_VARIABLE};
use crate::thunk::{self, Arguments};
use crate::{COMPILERS, program, settings, sys, wire};

/// Set for a MIOpen whose `getenv` is ours.
static LIBRARY: OnceLock<PathBuf> = OnceLock::new();

/// Whether a file of another name has some of MIOpen's code.
pub fn is_part(file: &LinkMap) -> bool {
    file.symbols().any(|it| it.is_global_function && it.name.to_bytes().starts_with(b"_ZN6miopen"))
}

pub fn replacement(file: &LinkMap, Symbol { name, address, .. }: Symbol) -> Option<usize> {
    let is_creator = matches!(
        name.to_str().ok()?.trim_end_matches("_impl"),
        "miopenCreate" | "miopenCreateWithStream"
    );
    let wrapper: fn(Arguments, &dyn Fn() -> usize) -> usize = match address {
        Some(_) if is_creator => |_, real| (prepare(), real()).1,
        // The program would save the solution, with its placeholders.
        Some(_) if name == c"miopenSetFindOptionAttachBinaries" => |_, _| 0,
        None if COMPILERS.contains(&name) => compile,
        None if name == c"getenv" => {
            let path = Path::new(OsStr::from_bytes(file.path().to_bytes()));
            if file.file_name().starts_with(b"libMIOpen") {
                LIBRARY.get_or_init(|| path.canonicalize().unwrap_or(path.into()));
            }
            getenv
        }
        _ => return None,
    };
    let (path, real) = (file.path().to_owned(), OnceLock::new());
    thunk::of(move |arguments| {
        let find = || address.or_else(|| program::import(&path, name)).expect("MIOpen imports it");
        // SAFETY: none of these functions takes more than five arguments.
        wrapper(arguments, &|| unsafe { thunk::call(*real.get_or_init(find), arguments) })
    })
}

/// The interposer reads the thread's name.
fn compile(_: Arguments, real: &dyn Fn() -> usize) -> usize {
    let own_name = sys::thread_name();
    if LIBRARY.get().is_some() {
        sys::set_thread_name(&wire::MIOPEN_THREAD);
    }
    let status = real();
    sys::set_thread_name(&own_name);
    status
}

fn getenv([name, ..]: Arguments, real: &dyn Fn() -> usize) -> usize {
    // SAFETY: `getenv` takes a C string.
    match unsafe { CStr::from_ptr(name as *const c_char) }.to_str() {
        Ok(CACHE_VARIABLE) => sys::address(&*prepare().cache),
        Ok(DATABASE_VARIABLE) => sys::address(&*prepare().database),
        Ok(DISABLING_VARIABLE) => 0,
        _ => real(),
    }
}

struct Dirs {
    cache: CString,
    database: CString,
}

/// Copies the user's tuning, and notes the variables that the keys are chosen under.
fn prepare() -> &'static Dirs {
    static DIRS: OnceLock<Dirs> = OnceLock::new();
    DIRS.get_or_init(|| {
        let dir = &settings().dir;
        let value_of = |name| program::variable(name).map(Path::new);
        let database = dir.join(DATABASE_DIR);
        if let Some(tuning) =
            value_of(DATABASE_VARIABLE).filter(|it| *it != database).or(value_of(TUNING_VARIABLE))
        {
            let at_home = tuning.strip_prefix("~").ok().zip(value_of("HOME"));
            copy_tuning(&at_home.map_or(tuning.into(), |(rest, home)| home.join(rest)), &database);
        }
        let own = [CACHE_VARIABLE, DATABASE_VARIABLE, DISABLING_VARIABLE];
        let is_users = |entry: &&[u8]| {
            entry.starts_with(b"MIOPEN_") && !own.iter().any(|it| entry.starts_with(it.as_bytes()))
        };
        let path = LIBRARY.get().map_or(&[][..], |path| path.as_os_str().as_bytes());
        let entries = [path].into_iter().chain(program::variables().filter(is_users));
        let content: Vec<u8> = entries.flat_map(|entry| [entry, b"\0"].concat()).collect();
        create_once(&dir.join(MIOPEN_FILE), |temp| fs::write(temp, &content));
        let [cache, database] = [dir.join(CACHE_DIR), database]
            .map(|path| CString::new(path.into_os_string().into_vec()).unwrap_or_default());
        Dirs { cache, database }
    })
}

/// Tuning changes keys. The find-db, whose name has `.ufdb`, would hide some.
fn copy_tuning(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if [".udb", ".udb-wal", ".udb.txt"].iter().any(|suffix| name.ends_with(suffix)) {
            create_once(&to.join(name), |temp| fs::write(temp, fs::read(entry.path())?));
        }
    }
}

/// Other ranks see the whole file or none.
fn create_once(path: &Path, write: impl Fn(&Path) -> std::io::Result<()>) {
    if !path.exists() {
        let temp = settings().dir.join(format!("new-{}", std::process::id()));
        let _ = write(&temp).and_then(|()| fs::hard_link(&temp, path));
        let _ = fs::remove_file(temp);
    }
}
