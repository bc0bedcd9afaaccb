//! Which GPU a code object was built for, by its ELF header.

use crate::job::Target;

const EM_AMDGPU: [u8; 2] = 224_u16.to_le_bytes();
/// From this ABI version on, a feature can be on, off or "any".
const CODE_OBJECT_V4: u8 = 2;

/// The `EF_AMDGPU_MACH` values of the processors that ROCm has supported.
#[rustfmt::skip]
const PROCESSORS: [(u8, &str); 35] = [
    (0x28, "gfx801"), (0x29, "gfx802"), (0x2a, "gfx803"), (0x2c, "gfx900"), (0x2d, "gfx902"),
    (0x2e, "gfx904"), (0x2f, "gfx906"), (0x30, "gfx908"), (0x31, "gfx909"), (0x3f, "gfx90a"),
    (0x32, "gfx90c"), (0x40, "gfx940"), (0x4b, "gfx941"), (0x4c, "gfx942"), (0x4f, "gfx950"),
    (0x33, "gfx1010"), (0x34, "gfx1011"), (0x35, "gfx1012"), (0x36, "gfx1030"), (0x37, "gfx1031"),
    (0x38, "gfx1032"), (0x39, "gfx1033"), (0x3e, "gfx1034"), (0x3d, "gfx1035"), (0x45, "gfx1036"),
    (0x41, "gfx1100"), (0x46, "gfx1101"), (0x47, "gfx1102"), (0x44, "gfx1103"), (0x43, "gfx1150"),
    (0x4a, "gfx1151"), (0x55, "gfx1152"), (0x58, "gfx1153"), (0x48, "gfx1200"), (0x4e, "gfx1201"),
];

#[derive(Debug, PartialEq)]
pub enum ObjectTarget {
    Known(Target),
    /// A generic target, or a processor newer than this program.
    Unknown,
    NotCodeObject,
}

impl ObjectTarget {
    pub fn of(object: &[u8]) -> Self {
        let is_amdgpu =
            |header: &&[u8]| header.starts_with(b"\x7fELF") && header[18..20] == EM_AMDGPU;
        let Some(header) = object.get(..64).filter(is_amdgpu) else { return Self::NotCodeObject };
        let abi = header[8];
        let machine = header[48];
        let features = header[49];
        let setting = |shift: u8| {
            let bits = features >> shift & 3;
            (abi >= CODE_OBJECT_V4 && bits >= 2).then_some(bits == 3)
        };
        match PROCESSORS.iter().find(|(number, _)| *number == machine) {
            Some((_, name)) => Self::Known(Target {
                processor: (*name).into(),
                xnack: setting(0),
                sramecc: setting(2),
            }),
            None => Self::Unknown,
        }
    }
}
