//! Lists the loaded libraries, and points some of the functions that they import at our own.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::ops::Range;
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, Sym};
use rustix::mm::{MprotectFlags, mprotect};

use crate::deps::FileStat;
use crate::sandbox::protocol::Module;
use crate::util::Text;
use crate::util::mapped::map_file;

/// We call these ourselves, so they are not hooked. They are not part of a compiler's identity.
const C_RUNTIME: [&str; 4] = ["libc.so", "libm.so", "libgcc_s.so", "ld-linux"];

pub fn loaded_modules() -> Vec<Module> {
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        list: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer that we gave it.
        let (info, list) = unsafe { (&*info, &mut *list.cast::<Vec<Module>>()) };
        // SAFETY: the description holds a C string and that many headers.
        let (path, headers) = unsafe {
            (
                CStr::from_ptr(info.dlpi_name),
                std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            )
        };
        let size = headers.iter().map(|header| header.p_vaddr + header.p_memsz).max().unwrap_or(0);
        let base = info.dlpi_addr;
        list.push(Module { path: path.to_bytes().into(), base, end: base + size, stat: None });
        0
    }
    let mut list: Vec<Module> = Vec::new();
    // SAFETY: the list outlives the walk.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut list).cast()) };
    list
}

/// The paths of `library`, of any other comgr that could take its calls, and of all that they need.
pub fn comgr_and_dependencies(modules: &[Module], library: &Path) -> BTreeSet<Text> {
    let file_name = |module: &Module| {
        Text::from(module.path.as_path().file_name().unwrap_or_default().as_encoded_bytes())
    };
    let stat = FileStat::of(library);
    let is_comgr = |module: &&Module| {
        file_name(module).starts_with(b"libamd_comgr")
            || FileStat::of(module.path.as_path()) == stat
    };
    let mut pending: Vec<&Module> = modules.iter().filter(is_comgr).collect();
    let mut found = BTreeSet::new();
    while let Some(module) = pending.pop() {
        let is_runtime =
            C_RUNTIME.iter().any(|name| file_name(module).starts_with(name.as_bytes()));
        if !is_runtime && found.insert(module.path.clone()) {
            let needed = needed_libraries(module.path.as_path()).unwrap_or_default();
            let is_needed =
                |it: &&Module| needed.contains(&file_name(it)) || needed.contains(&it.path);
            pending.extend(modules.iter().filter(is_needed));
        }
    }
    found
}

fn needed_libraries(library: &Path) -> Option<Vec<Text>> {
    let bytes = &*map_file(library).ok()?;
    let sections = FileHeader64::<LE>::parse(bytes).ok()?.sections(LE, bytes).ok()?;
    let (tags, link) = sections.dynamic(LE, bytes).ok()??;
    let strings = sections.strings(LE, bytes, link).ok()?;
    let needed = tags.iter().filter(|tag| tag.d_tag.get(LE) == elf::DT_NEEDED);
    needed.map(|tag| tag.string(LE, strings).ok().map(Text::from)).collect()
}

/// Rewrites the module's global offset table for each import that has a `replacement`.
pub fn redirect(module: &Module, replacement: fn(&[u8]) -> Option<usize>) -> io::Result<()> {
    let bytes = map_file(module.path.as_path())?;
    let Imports { slots, read_only } =
        Imports::read(&bytes, replacement).map_err(io::Error::other)?;
    let page = rustix::param::page_size() as u64;
    // The loader protects only the whole pages of that range.
    let pages =
        (module.base + read_only.start) / page * page..(module.base + read_only.end) / page * page;
    let protect = |flags| {
        // SAFETY: these pages hold only the module's relocated data, and end up as they were.
        unsafe { mprotect(pages.start as *mut c_void, (pages.end - pages.start) as usize, flags) }
    };
    protect(MprotectFlags::READ | MprotectFlags::WRITE)?;
    for (offset, function) in slots {
        // SAFETY: the loader wrote the function's address to this slot, and the replacement has
        // the same signature. No other thread exists.
        unsafe { *((module.base + offset) as *mut usize) = function };
    }
    Ok(protect(MprotectFlags::READ)?)
}

struct Imports {
    /// Where an import's address is kept, and what to put there.
    slots: Vec<(u64, usize)>,
    read_only: Range<u64>,
}

impl Imports {
    fn read(bytes: &[u8], replacement: fn(&[u8]) -> Option<usize>) -> object::Result<Self> {
        let header = FileHeader64::<LE>::parse(bytes)?;
        let sections = header.sections(LE, bytes)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_DYNSYM)?;
        let tags = sections.dynamic(LE, bytes)?.map_or(&[][..], |(tags, _)| tags);
        let relative_count = tags
            .iter()
            .find(|tag| tag.d_tag.get(LE) == elf::DT_RELACOUNT)
            .map_or(0, |tag| tag.d_val.get(LE) as usize);
        let mut slots = Vec::new();
        for section in sections.iter() {
            let Some((relocations, link)) = section.rela(LE, bytes)? else { continue };
            // Hundreds of thousands of relative ones come first, and name no symbol.
            let is_relative = |it: &elf::Rela64<LE>| it.r_type(LE, false) == elf::R_X86_64_RELATIVE;
            let skipped =
                if relocations.first().is_some_and(is_relative) { relative_count } else { 0 };
            for relocation in relocations.iter().skip(skipped).filter(|_| link == symbols.section())
            {
                let kinds = [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT, elf::R_X86_64_64];
                if !kinds.contains(&relocation.r_type(LE, false)) {
                    continue;
                }
                let symbol =
                    symbols.symbol(object::SymbolIndex(relocation.r_sym(LE, false) as usize))?;
                if symbol.is_undefined(LE)
                    && let Some(function) = replacement(symbols.symbol_name(LE, symbol)?)
                {
                    slots.push((relocation.r_offset.get(LE), function));
                }
            }
        }
        let segments = header.program_headers(LE, bytes)?;
        let relro = segments.iter().find(|segment| segment.p_type(LE) == elf::PT_GNU_RELRO);
        let read_only =
            relro.map_or(0..0, |relro| relro.p_vaddr(LE)..relro.p_vaddr(LE) + relro.p_memsz(LE));
        Ok(Self { slots, read_only })
    }
}
