//! Rewrites the symbol table of a library that the loader has mapped, and not yet relocated.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const STT_FUNC: u8 = 2;
const PAGE: usize = 4096;
const PROT_READ_WRITE: c_int = 3;
const PROT_EXEC: c_int = 4;

unsafe extern "C" {
    fn mprotect(address: usize, length: usize, protection: c_int) -> c_int;
    fn dlsym(handle: *const LinkMap, name: *const c_char) -> *mut c_void;
}

static PROGRAM: AtomicPtr<LinkMap> = AtomicPtr::new(std::ptr::null_mut());

/// Only the loader makes these. One is also the handle that `dlopen` returns.
#[repr(C)]
pub struct LinkMap {
    base: usize,
    name: *const c_char,
    /// Pairs of a tag and a value, up to a zero tag.
    dynamic: *const [usize; 2],
}

#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    visibility: u8,
    section: u16,
    value: usize,
    size: usize,
}

pub fn note_program(program: &'static LinkMap) {
    PROGRAM.store(std::ptr::from_ref(program).cast_mut(), Relaxed);
}

/// This library has a libc of its own, which does not share the program's environment.
pub fn programs_symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the loader announces the program before any of its code runs.
    unsafe { dlsym(PROGRAM.load(Relaxed), name.as_ptr()) }
}

impl LinkMap {
    pub fn path(&self) -> &Path {
        // SAFETY: the loader's names are C strings.
        OsStr::from_bytes(unsafe { CStr::from_ptr(self.name) }.to_bytes()).as_ref()
    }

    /// Each function that the library defines. `choose` gets its name and address, and may return another.
    pub fn redirect(&self, choose: impl Fn(&'static CStr, usize) -> Option<usize>) -> Option<()> {
        let names = self.table(DT_STRTAB)?;
        let (start, count) = (self.table(DT_SYMTAB)?, self.symbol_count()?);
        let first_page = start & !(PAGE - 1);
        let length = start + count * size_of::<Symbol>() - first_page;
        // SAFETY: the table is part of a private mapping, which nothing has read yet but the loader.
        // Older linkers put it on a page with code, so that must stay executable.
        let symbols = unsafe {
            let protect = |protection| mprotect(first_page, length, protection) == 0;
            (protect(PROT_READ_WRITE | PROT_EXEC) || protect(PROT_READ_WRITE)).then_some(())?;
            std::slice::from_raw_parts_mut(start as *mut Symbol, count)
        };
        for symbol in symbols.iter_mut().filter(|it| it.section != 0 && it.info & 15 == STT_FUNC) {
            // SAFETY: this is an offset into the string table.
            let name = unsafe { CStr::from_ptr((names + symbol.name as usize) as *const c_char) };
            if let Some(address) = choose(name, self.base.wrapping_add(symbol.value)) {
                symbol.value = address.wrapping_sub(self.base);
            }
        }
        Some(())
    }

    pub fn symbol(&self, name: &CStr) -> *mut c_void {
        // SAFETY: the library is loaded, and the name is a C string.
        unsafe { dlsym(self, name.as_ptr()) }
    }

    fn table(&self, wanted: usize) -> Option<usize> {
        // SAFETY: this stops at the section's end.
        let entries = (0..).map(|index| unsafe { self.dynamic.add(index).read() });
        let [_, value] =
            entries.take_while(|[tag, _]| *tag != 0).find(|[tag, _]| *tag == wanted)?;
        // The loader has added the base, unless the section is read-only.
        Some(if value < self.base { self.base + value } else { value })
    }

    /// Only the hash tables tell it.
    fn symbol_count(&self) -> Option<usize> {
        // SAFETY: each index is within the table, as its header and chains describe it.
        let word =
            |table: usize, index| unsafe { (table as *const u32).add(index).read() } as usize;
        if let Some(table) = self.table(DT_HASH) {
            return Some(word(table, 1));
        }
        let table = self.table(DT_GNU_HASH)?;
        let first_hashed = word(table, 1);
        let buckets = 4 + 2 * word(table, 2);
        let chains = buckets + word(table, 0);
        let last_chain = (buckets..chains).map(|index| word(table, index)).max()?;
        let ends_chain = |symbol: &usize| word(table, chains + symbol - first_hashed) & 1 == 1;
        (last_chain >= first_hashed).then(|| (last_chain..).find(ends_chain))?.map(|last| last + 1)
    }
}
