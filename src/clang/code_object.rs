//! Reads kernel metadata from a code object.

use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use serde::Deserialize;

const NT_AMDGPU_METADATA: u32 = 32;

#[derive(Clone, Debug, PartialEq, Deserialize, serde::Serialize)]
pub struct Kernel {
    #[serde(alias = ".name")]
    pub name: String,
    #[serde(alias = ".sgpr_count", default)]
    pub sgprs: u64,
    #[serde(alias = ".vgpr_count", default)]
    pub vgprs: u64,
    #[serde(alias = ".agpr_count", default)]
    pub agprs: u64,
    #[serde(alias = ".group_segment_fixed_size", default)]
    pub lds_bytes: u64,
    #[serde(alias = ".private_segment_fixed_size", default)]
    pub scratch_bytes: u64,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<Kernel>,
}

/// The kernels in the metadata note, or `None` if this is not a code object with such a note.
pub fn kernels(elf: &[u8]) -> Option<Vec<Kernel>> {
    let header = FileHeader64::<LittleEndian>::parse(elf).ok()?;
    for section in header.section_headers(LittleEndian, elf).ok()? {
        let Some(mut notes) = section.notes(LittleEndian, elf).ok()? else { continue };
        while let Some(note) = notes.next().ok()? {
            if note.name() == b"AMDGPU" && note.n_type(LittleEndian).0 == NT_AMDGPU_METADATA {
                let metadata: Metadata = rmp_serde::from_slice(note.desc()).ok()?;
                return Some(metadata.kernels);
            }
        }
    }
    None
}

/// Demangled.
pub fn kernel_names(elf: &[u8]) -> Vec<String> {
    kernels(elf).unwrap_or_default().iter().map(|kernel| demangle(&kernel.name)).collect()
}

/// Demangles a C++ name. Other names are returned unchanged.
pub fn demangle(symbol: &str) -> String {
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()).flatten();
    parsed.and_then(|parsed| parsed.demangle().ok()).unwrap_or_else(|| symbol.into())
}
