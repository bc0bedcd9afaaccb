//! Looking into code objects, without the program's own reader.

use object::{Object, ObjectKind, ObjectSection, ObjectSymbol};

pub fn is_code_object(bytes: &[u8]) -> bool {
    const EM_AMDGPU: [u8; 2] = 224_u16.to_le_bytes();
    let elf = object::File::parse(bytes);
    elf.is_ok_and(|elf| elf.kind() == ObjectKind::Dynamic && bytes[18..20] == EM_AMDGPU)
}

/// Checks that this is a linked AMDGPU ELF with no undefined symbol, and lists its kernels.
pub fn kernels(bytes: &[u8]) -> Vec<String> {
    assert!(is_code_object(bytes));
    let elf = object::File::parse(bytes).unwrap();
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

/// The initial value of a variable.
pub fn value(bytes: &[u8], name: &str) -> Option<Vec<u8>> {
    let elf = object::File::parse(bytes).unwrap();
    let symbol = elf.symbols().chain(elf.dynamic_symbols()).find(|it| it.name() == Ok(name))?;
    let section = elf.section_by_index(symbol.section_index()?).unwrap();
    section.data_range(symbol.address(), symbol.size()).unwrap().map(Vec::from)
}

/// Whether the code holds this constant, which must be too large to fit inside an instruction.
pub fn stores(bytes: &[u8], value: u32) -> bool {
    section(bytes, ".text").chunks(4).any(|word| word == value.to_le_bytes())
}

/// The target, code, data and metadata: all but the symbols, whose names hold a compilation's ID.
pub fn substance(bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut parts =
        [".text", ".rodata", ".data", ".note"].map(|name| section(bytes, name)).to_vec();
    // A longer name moves the sections, and so each kernel descriptor's offset to its code.
    let elf = object::File::parse(bytes).unwrap();
    let start = |name| elf.section_by_name(name).map_or(0, |section| section.address());
    for descriptor in elf.dynamic_symbols().filter(|symbol| symbol.name().unwrap().ends_with(".kd"))
    {
        let field = &mut parts[1][(descriptor.address() - start(".rodata")) as usize + 16..][..8];
        let entry =
            descriptor.address().wrapping_add(u64::from_le_bytes(field.try_into().unwrap()));
        field.copy_from_slice(&(entry - start(".text")).to_le_bytes());
    }
    parts.push(bytes[48..52].to_vec());
    parts
}
