//! Reads a code object's kernels, and what each uses.

use std::collections::HashMap;

use bstr::ByteSlice;
use object::read::elf::{ElfFile64, ElfSymbol64, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize, Serializer};

use super::ObjectTarget;
use super::occupancy::{Needs, Occupancy, has_unified_registers};
use crate::job::Target;
use crate::util::version_numbers;

const NT_AMDGPU_METADATA: u32 = 32;
/// Where a kernel descriptor has `COMPUTE_PGM_RSRC1`.
const RSRC1_OFFSET: u64 = 48;

type Elf<'a> = ElfFile64<'a, LittleEndian>;
type Symbols<'a> = HashMap<&'a [u8], ElfSymbol64<'a, 'a, LittleEndian>>;

pub struct CodeObject {
    pub target: Option<Target>,
    pub kernels: Vec<Kernel>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Kernel {
    pub name: String,
    #[serde(flatten)]
    pub usage: Usage,
}

/// The figures of clang's `-Rpass-analysis=kernel-resource-usage`, and the size of the code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Usage {
    pub sgprs: u64,
    /// Without the AGPRs.
    pub vgprs: u64,
    pub agprs: u64,
    pub sgpr_spills: u64,
    pub vgpr_spills: u64,
    pub lds_bytes: u64,
    pub scratch_bytes: u64,
    #[serde(serialize_with = "as_waves")]
    pub occupancy: Option<Occupancy>,
    /// Without the functions that the kernel calls.
    pub code_bytes: u64,
}

fn as_waves<S: Serializer>(occupancy: &Option<Occupancy>, to: S) -> Result<S::Ok, S::Error> {
    occupancy.map(|it| it.waves).serialize(to)
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.target")]
    target: Option<String>,
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<KernelMetadata>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KernelMetadata {
    #[serde(rename = ".name")]
    name: String,
    /// That of the kernel descriptor.
    #[serde(rename = ".symbol")]
    symbol: String,
    #[serde(rename = ".sgpr_count")]
    sgprs: u64,
    #[serde(rename = ".vgpr_count")]
    vector_registers: u64,
    #[serde(rename = ".agpr_count")]
    agprs: u64,
    #[serde(rename = ".sgpr_spill_count")]
    sgpr_spills: u64,
    #[serde(rename = ".vgpr_spill_count")]
    vgpr_spills: u64,
    #[serde(rename = ".group_segment_fixed_size")]
    lds_bytes: u64,
    #[serde(rename = ".private_segment_fixed_size")]
    scratch_bytes: u64,
    #[serde(rename = ".wavefront_size")]
    wave_size: u64,
    #[serde(rename = ".max_flat_workgroup_size")]
    max_work_group: u64,
    #[serde(rename = ".reqd_workgroup_size")]
    required_work_group: Option<IgnoredAny>,
}

impl CodeObject {
    /// `None` unless it is whole, and has the metadata of code object version 3 or later.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let elf = Elf::parse(bytes).ok()?;
        let notes = metadata(&elf)?;
        let target = match ObjectTarget::of(bytes) {
            ObjectTarget::Known(target) => Some(target),
            _ => notes.iter().find_map(|note| note.target.as_ref()?.parse().ok()),
        };
        let symbols = elf.dynamic_symbols().chain(elf.symbols());
        let symbols = symbols.filter_map(|it| Some((it.name_bytes().ok()?, it))).collect();
        let clang = clang_major(&elf);
        let kernels = notes.into_iter().flat_map(|note| note.kernels).map(|kernel| Kernel {
            usage: kernel.usage(&elf, &symbols, target.as_ref(), clang),
            name: kernel.name,
        });
        Some(Self { kernels: kernels.collect(), target })
    }
}

/// An object that was linked from several has the note of each.
fn metadata(elf: &Elf) -> Option<Vec<Metadata>> {
    let mut all = Vec::new();
    for section in elf.elf_section_table().iter() {
        let Some(mut notes) = section.notes(LittleEndian, elf.data()).ok()? else { continue };
        while let Some(note) = notes.next().ok()? {
            if note.name() == b"AMDGPU" && note.n_type(LittleEndian).0 == NT_AMDGPU_METADATA {
                all.push(rmp_serde::from_slice(note.desc()).ok()?);
            }
        }
    }
    Some(all).filter(|all| !all.is_empty())
}

/// The latest that is named, since an older clang may have built the device libraries.
fn clang_major(elf: &Elf) -> Option<u64> {
    let comments = elf.section_by_name(".comment")?.data().ok()?.split_str("\0");
    let versions = comments.filter_map(|comment| {
        comment.split_once_str("clang version ").or(comment.split_once_str("LLD "))
    });
    versions.filter_map(|(_, it)| version_numbers(&it.to_str_lossy()).first().copied()).max()
}

impl KernelMetadata {
    fn usage(
        &self,
        elf: &Elf,
        symbols: &Symbols,
        target: Option<&Target>,
        clang_major: Option<u64>,
    ) -> Usage {
        let Self { sgprs, agprs, sgpr_spills, vgpr_spills, lds_bytes, scratch_bytes, .. } = *self;
        let function = self.symbol.strip_suffix(".kd").unwrap_or(&self.name);
        let symbol = |suffix: &str| symbols.get([function, suffix].concat().as_bytes());
        let occupancy = || {
            let descriptor = symbol(".kd")?;
            let section = elf.section_by_index(descriptor.section_index()?).ok()?;
            let rsrc1 = section.data_range(descriptor.address().checked_add(RSRC1_OFFSET)?, 4);
            let needs = Needs {
                rsrc1: u32::from_le_bytes(rsrc1.ok()??.try_into().ok()?),
                sgprs,
                lds_bytes,
                is_wave32: self.wave_size == 32,
                max_work_group: self.max_work_group,
                is_work_group_fixed: self.required_work_group.is_some(),
            };
            Occupancy::of(&needs, target?, clang_major)
        };
        // The metadata has the sum of both kinds, or on gfx908 the greater. From clang 20 on, a
        // symbol has the VGPRs alone.
        let vgprs = match symbol(".num_vgpr") {
            _ if agprs == 0 => self.vector_registers,
            Some(count) => count.address(),
            None if target.is_some_and(has_unified_registers) => {
                self.vector_registers.saturating_sub(agprs)
            }
            None => self.vector_registers,
        };
        Usage {
            sgprs,
            vgprs,
            agprs,
            sgpr_spills,
            vgpr_spills,
            lds_bytes,
            scratch_bytes,
            occupancy: occupancy(),
            code_bytes: symbol("").map_or(0, ObjectSymbol::size),
        }
    }
}

pub fn is_code_object(bytes: &[u8]) -> bool {
    ObjectTarget::of(bytes) != ObjectTarget::NotCodeObject
}

pub fn kernels(bytes: &[u8]) -> Option<Vec<Kernel>> {
    CodeObject::read(bytes).map(|object| object.kernels)
}

/// Demangled.
pub fn kernel_names(bytes: &[u8]) -> Vec<String> {
    let notes = Elf::parse(bytes).ok().and_then(|elf| metadata(&elf)).unwrap_or_default();
    notes.iter().flat_map(|note| &note.kernels).map(|kernel| demangle(&kernel.name)).collect()
}

/// Demangles a C++ name. Other names are returned unchanged.
pub fn demangle(symbol: &str) -> String {
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()).flatten();
    parsed.and_then(|parsed| parsed.demangle().ok()).unwrap_or_else(|| symbol.into())
}
