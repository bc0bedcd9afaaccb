//! Tells the compiler's binary outputs by their first bytes.

const BITCODE: [&[u8]; 2] = [b"BC\xc0\xde", b"\xde\xc0\x17\x0b"];
const ELF: &[u8] = b"\x7fELF";
const SPIRV: &[u8] = b"\x03\x02\x23\x07";

pub fn is_bitcode(bytes: &[u8]) -> bool {
    BITCODE.iter().any(|magic| bytes.starts_with(magic))
}

/// Bitcode, an object or SPIR-V, as opposed to text or a precompiled header.
pub fn is_compiled(bytes: &[u8]) -> bool {
    is_bitcode(bytes) || bytes.starts_with(ELF) || bytes.starts_with(SPIRV)
}
