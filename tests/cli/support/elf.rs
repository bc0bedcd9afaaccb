//! Looking into code objects, without the program's own reader.

use object::{Object, ObjectKind, ObjectSection, ObjectSymbol};

/// Checks that this is a linked AMDGPU ELF with no undefined symbol, and lists its kernels.
pub fn kernels(bytes: &[u8]) -> Vec<String> {
    const EM_AMDGPU: [u8; 2] = 224_u16.to_le_bytes();
    let elf = object::File::parse(bytes).unwrap();
    assert_eq!((elf.kind(), &bytes[18..20]), (ObjectKind::Dynamic, &EM_AMDGPU[..]));
    let symbols: Vec<_> = elf.symbols().chain(elf.dynamic_symbols()).collect();
    let undefined: Vec<_> =
        symbols.iter().filter(|symbol| symbol.is_undefined()).map(|it| it.name()).collect();
    assert_eq!(undefined, []);
    let descriptors =
        elf.dynamic_symbols().filter_map(|symbol| symbol.name().unwrap().strip_suffix(".kd"));
    let mut names: Vec<String> = descriptors.map(String::from).collect();
    names.sort();
    names
}

pub fn section(bytes: &[u8], name: &str) -> Vec<u8> {
    let elf = object::File::parse(bytes).unwrap();
    elf.section_by_name(name).map(|section| section.data().unwrap().to_vec()).unwrap_or_default()
}

/// Whether the code holds this constant, which must be too large to fit inside an instruction.
pub fn stores(bytes: &[u8], value: u32) -> bool {
    section(bytes, ".text").chunks(4).any(|word| word == value.to_le_bytes())
}
