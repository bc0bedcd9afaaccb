//! Reads and replaces the symbol tables of loaded files. The null HIP runtime compiles this file too.

use core::ffi::{CStr, c_char};

use crate::sys;

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_FLAGS: usize = 30;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DF_STATIC_TLS: usize = 0x10;
const STB_GLOBAL: u8 = 1;
const STT_FUNC: u8 = 2;
const STV_HIDDEN: u8 = 2;
const PAGE: usize = 4096;

/// The public part of glibc's `struct link_map`. Only the loader makes these.
#[repr(C)]
pub struct LinkMap {
    base: usize,
    name: *const c_char,
    /// Pairs of a tag and a value, up to a zero tag.
    dynamic: *mut [usize; 2],
    next: Option<&'static Self>,
    previous: Option<&'static Self>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    name: u32,
    info: u8,
    visibility: u8,
    section: u16,
    value: usize,
    size: usize,
}

#[derive(Clone, Copy)]
pub struct Symbol {
    pub name: &'static CStr,
    /// `None` if the file imports the symbol.
    pub address: Option<usize>,
    /// Whether the file defines a function of this name, and not weakly.
    #[allow(dead_code)]
    pub is_global_function: bool,
}

impl LinkMap {
    /// Empty for the executable.
    pub fn path(&self) -> &CStr {
        // SAFETY: the loader's names are C strings.
        unsafe { CStr::from_ptr(self.name) }
    }

    pub fn file_name(&self) -> &[u8] {
        self.path().to_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default()
    }

    /// The files that were loaded later, and then those that were loaded earlier.
    pub fn others(&self) -> impl Iterator<Item = &'static Self> {
        let later = core::iter::successors(self.next, |file| file.next);
        later.chain(core::iter::successors(self.previous, |file| file.previous))
    }

    pub fn needs_static_tls(&self) -> bool {
        // SAFETY: it points into the dynamic section.
        self.tag(DT_FLAGS).is_some_and(|flags| unsafe { *flags } & DF_STATIC_TLS != 0)
    }

    /// The address of what this file itself defines under the name.
    pub fn lookup(&self, name: &CStr) -> Option<usize> {
        let symbol_at = self.reader()?;
        let defined = |index| Some(symbol_at(index)).filter(|symbol| symbol.name == name)?.address;
        let Some(table) = self.table(DT_GNU_HASH).map(GnuHash) else {
            return (0..self.symbol_count()).find_map(defined);
        };
        let hash = |hash: u32, byte: &u8| hash.wrapping_mul(33).wrapping_add((*byte).into());
        let bucket =
            (name.to_bytes().iter().fold(5381, hash) as usize).checked_rem(table.word(0))?;
        table.chain(bucket).find_map(defined)
    }

    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        self.reader().into_iter().flat_map(|symbol_at| (1..self.symbol_count()).map(symbol_at))
    }

    /// Gives symbols the addresses that `choose` returns. For a definition, that redirects everyone who
    /// binds to it, `dlsym` included. For an import, it redirects only this file's calls.
    ///
    /// The loader gets a changed copy of the table, which may share its pages with code.
    ///
    /// # Safety
    /// The loader has mapped the file, and not yet relocated it.
    pub unsafe fn redirect(&self, mut choose: impl FnMut(Symbol) -> Option<usize>) -> Option<()> {
        let (table, count) = (self.table(DT_SYMTAB)?, self.symbol_count());
        let copy = sys::map(count * size_of::<Entry>())?.cast::<Entry>();
        // SAFETY: both tables have this many entries.
        let entries = unsafe {
            copy.copy_from_nonoverlapping(table as *const Entry, count);
            core::slice::from_raw_parts_mut(copy, count)
        };
        for (entry, symbol) in entries.iter_mut().skip(1).zip(self.symbols()) {
            let Some(address) = choose(symbol) else { continue };
            if symbol.address.is_none() {
                // The loader does not search for a local, hidden symbol.
                (entry.info, entry.visibility, entry.section) = (STT_FUNC, STV_HIDDEN, 1);
            }
            entry.value = address.wrapping_sub(self.base);
        }
        let place = self.tag(DT_SYMTAB)?;
        // SAFETY: the dynamic section is writable until relocation, unless it was linked as read-only.
        unsafe {
            if *place != table {
                sys::call(
                    sys::MPROTECT,
                    [place as usize & !(PAGE - 1), PAGE, sys::PROT_READ_WRITE],
                )
                .ok()?;
            }
            *place = (*place).wrapping_add((copy as usize).wrapping_sub(table));
        }
        Some(())
    }

    fn reader(&self) -> Option<impl Fn(usize) -> Symbol> {
        let (names, table, base) = (self.table(DT_STRTAB)?, self.table(DT_SYMTAB)?, self.base);
        // SAFETY: indices come from the hash table, and an entry has an offset into the names.
        Some(move |index| unsafe {
            let entry = (table as *const Entry).add(index).read();
            Symbol {
                name: CStr::from_ptr((names + entry.name as usize) as *const c_char),
                address: (entry.section != 0).then_some(base.wrapping_add(entry.value)),
                is_global_function: entry.section != 0 && entry.info == STB_GLOBAL << 4 | STT_FUNC,
            }
        })
    }

    /// The place of a tag's value.
    fn tag(&self, wanted: usize) -> Option<*mut usize> {
        let entries = (0..).map(|index| self.dynamic.wrapping_add(index).cast::<usize>());
        // SAFETY: this stops at the section's end.
        let tags = entries.map_while(|entry| unsafe { Some((*entry.as_ref()?, entry)) });
        let (_, entry) = tags.take_while(|(tag, _)| *tag != 0).find(|(tag, _)| *tag == wanted)?;
        Some(entry.wrapping_add(1))
    }

    fn table(&self, tag: usize) -> Option<usize> {
        // SAFETY: both point into the dynamic section.
        let [value, names] = [self.tag(tag)?, self.tag(DT_STRTAB)?].map(|it| unsafe { *it });
        // The loader has added the base, unless the section is read-only.
        Some(if names < self.base { self.base.wrapping_add(value) } else { value })
    }

    /// Only the hash tables tell it.
    fn symbol_count(&self) -> usize {
        if let Some(table) = self.table(DT_HASH) {
            // SAFETY: the table begins with the counts of its buckets and its symbols.
            return unsafe { (table as *const u32).add(1).read() } as usize;
        }
        self.table(DT_GNU_HASH).map(GnuHash).map_or(0, |table| {
            let last = (0..table.word(0)).rev().find_map(|bucket| table.chain(bucket).last());
            last.map_or(table.word(1), |last| last + 1)
        })
    }
}

/// The count of buckets, the first hashed symbol, the Bloom filter's size, and one more word precede the
/// filter, the buckets and the chains.
#[derive(Clone, Copy)]
struct GnuHash(usize);

impl GnuHash {
    fn word(self, index: usize) -> usize {
        // SAFETY: each index is within the table, as its header and chains describe it.
        unsafe { (self.0 as *const u32).add(index).read() as usize }
    }

    /// The indices of a bucket's symbols.
    fn chain(self, bucket: usize) -> impl Iterator<Item = usize> {
        let buckets = 4 + 2 * self.word(2);
        let goes_on =
            move |index| self.word(buckets + self.word(0) + index - self.word(1)) & 1 == 0;
        let first = Some(self.word(buckets + bucket)).filter(|first| *first != 0);
        core::iter::successors(first, move |index| goes_on(*index).then_some(index + 1))
    }
}
