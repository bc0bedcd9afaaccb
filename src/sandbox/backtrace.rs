//! Symbolizes a worker's backtrace.

use object::{Object, ObjectSymbol, SymbolKind};

use super::protocol::Module;
use crate::clang::code_object::demangle;
use crate::job::Frame;
use crate::util::mapped::map_file;

fn file_name(module: &Module) -> Option<String> {
    Some(module.path.as_path().file_name()?.to_string_lossy().into_owned())
}

/// Leaves out the worker's own frames, and the kernel's return from a signal handler.
pub fn locate(addresses: &[u64], from_handler: bool, modules: &[Module]) -> Vec<Frame> {
    let frame = |&address: &u64| {
        let Some(module) =
            modules.iter().find(|module| (module.base..module.end).contains(&address))
        else {
            return Some(Frame { module: None, offset: address, function: None });
        };
        Some(Frame {
            module: Some(file_name(module)?),
            offset: address - module.base,
            function: None,
        })
    };
    let mut frames: Vec<Frame> =
        addresses.iter().filter_map(frame).skip(from_handler.into()).collect();
    while frames.pop_if(|frame| frame.is_runtime() || frame.offset == 0).is_some() {}
    frames
}

/// Names only frames that lie inside a symbol. In a stripped library, the nearest export below an
/// address is usually another function.
pub fn name_functions(frames: &mut [Frame], modules: &[Module]) {
    for module in modules {
        let name = file_name(module);
        // A return address may be the first byte after its function, so look one back.
        let mut wanted: Vec<(u64, usize)> = (frames.iter().enumerate())
            .filter(|(_, frame)| name.is_some() && frame.module == name)
            .map(|(index, frame)| (frame.offset.saturating_sub(index.min(1) as u64), index))
            .collect();
        if wanted.is_empty() {
            continue;
        }
        wanted.sort_unstable();
        let Ok(bytes) = map_file(module.path.as_path()) else { continue };
        let Ok(elf) = object::File::parse(&*bytes) else { continue };
        for symbol in elf.dynamic_symbols().chain(elf.symbols()) {
            let first = wanted.partition_point(|(address, _)| *address < symbol.address());
            let inside = |(address, _): &&(u64, usize)| address - symbol.address() < symbol.size();
            for (_, index) in wanted[first..].iter().take_while(inside) {
                if symbol.kind() == SymbolKind::Text && frames[*index].function.is_none() {
                    frames[*index].function = symbol.name().ok().map(demangle);
                }
            }
        }
    }
}
