//! Points MIOpen at the scratch directory as each handle is made. A job script or the program itself
//! may have set the variables again, and placeholders must not reach the user's cache.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use crate::loader::{LinkMap, programs_symbol};
use crate::settings::{CACHE_DIR, CACHE_VARIABLE, DATABASE_DIR, DATABASE_VARIABLE};
use crate::settings::{DISABLING_VARIABLE, MIOPEN_MARK, TUNING_VARIABLE};
use crate::{Status, settings};

const CREATORS: [&str; 2] = ["miopenCreate", "miopenCreateWithStream"];
static REAL: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
static LIBRARY: Mutex<Option<PathBuf>> = Mutex::new(None);

pub fn replacement(library: &LinkMap, name: &str, real: usize) -> Option<usize> {
    let index = CREATORS.iter().position(|creator| *creator == name)?;
    REAL[index].store(real, Relaxed);
    *LIBRARY.lock().unwrap_or_else(PoisonError::into_inner) = library.path().canonicalize().ok();
    Some([create::<0>, create::<1>][index] as *const () as usize)
}

extern "C" fn create<const INDEX: usize>(handle: usize, stream: usize) -> Status {
    prepare();
    // SAFETY: it is the real function's address, and a surplus argument does no harm.
    let real: extern "C" fn(usize, usize) -> Status =
        unsafe { std::mem::transmute(REAL[INDEX].load(Relaxed)) };
    real(handle, stream)
}

fn prepare() {
    let library = LIBRARY.lock().unwrap_or_else(PoisonError::into_inner);
    let dir = &settings().dir;
    let variables = programs_variables();
    let value_of = |name: &str| {
        let value =
            variables.iter().find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        value.filter(|value| !value.is_empty()).map(|value| Path::new(OsStr::from_bytes(value)))
    };
    let database = dir.join(DATABASE_DIR);
    if let Some(tuning) =
        value_of(DATABASE_VARIABLE).filter(|it| *it != database).or(value_of(TUNING_VARIABLE))
    {
        let at_home =
            tuning.strip_prefix("~").ok().zip(value_of("HOME")).map(|(rest, home)| home.join(rest));
        copy_tuning(at_home.as_deref().unwrap_or(tuning), &database);
    }
    let wanted = [
        (CACHE_VARIABLE, Some(dir.join(CACHE_DIR))),
        (DATABASE_VARIABLE, Some(database)),
        (DISABLING_VARIABLE, None),
    ];
    for (name, value) in wanted.iter().filter(|(name, value)| value_of(name) != value.as_deref()) {
        set_programs_variable(name, value.as_deref());
    }

    let is_users = |entry: &&Vec<u8>| {
        entry.starts_with(b"MIOPEN_")
            && !wanted.iter().any(|(name, _)| entry.starts_with(name.as_bytes()))
    };
    let path = library.as_deref().unwrap_or(Path::new("")).as_os_str().as_bytes();
    let entries = [path].into_iter().chain(variables.iter().filter(is_users).map(Vec::as_slice));
    let mark: Vec<u8> = entries.flat_map(|entry| [entry, b"\0"].concat()).collect();
    create_once(&dir.join(MIOPEN_MARK), |temp| fs::write(temp, &mark));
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

fn programs_variables() -> Vec<Vec<u8>> {
    // SAFETY: `environ` is null, or a list of C strings that ends in a null pointer.
    unsafe {
        let list = *programs_symbol(c"environ").cast::<*const *const c_char>();
        let entries =
            (0..).map_while(|index| list.as_ref().and_then(|_| list.add(index).read().as_ref()));
        entries.map(|entry| CStr::from_ptr(entry).to_bytes().to_vec()).collect()
    }
}

fn set_programs_variable(name: &str, value: Option<&Path>) {
    type Setter = extern "C" fn(*const c_char, *const c_char, c_int) -> c_int;
    let text = |bytes: &[u8]| CString::new(bytes).unwrap_or_default();
    let setter = programs_symbol(if value.is_some() { c"setenv" } else { c"unsetenv" });
    // SAFETY: that is the type of `setenv`, and `unsetenv` reads the first argument only.
    let setter: Setter = unsafe { std::mem::transmute(setter) };
    let value = text(value.unwrap_or(Path::new("")).as_os_str().as_bytes());
    setter(text(name.as_bytes()).as_ptr(), value.as_ptr(), 1);
}
