//! How many waves of a kernel fit on one SIMD, as clang counts them.

use crate::job::Target;

const MAX_WORK_GROUP: u64 = 1024;
/// In `COMPUTE_PGM_RSRC1`: the VGPRs that a wave is given, in blocks, less one.
const VGPR_BLOCKS: u32 = 0x3f;
/// In `COMPUTE_PGM_RSRC1`: a work-group may spread over the two compute units of a WGP.
const WGP_MODE: u32 = 1 << 29;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Occupancy {
    /// What the kernel's own clang prints.
    pub waves: u64,
    rule: Rule,
    /// By a rule that gives the same for the same needs, whichever clang built the kernel.
    neutral_waves: u64,
}

/// How clang accounts for LDS and the work-group size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Rule {
    /// Up to clang 15: a compute unit's waves count as one SIMD's.
    OneSimd,
    /// Up to clang 19.
    LargestGroup,
    /// The size of work-group that gives the most waves.
    BestGroup,
}

/// What a kernel asks of the GPU.
pub struct Needs {
    /// From the kernel descriptor. Its VGPRs include those that only keep the waves few.
    pub rsrc1: u32,
    pub sgprs: u64,
    pub lds_bytes: u64,
    pub is_wave32: bool,
    pub max_work_group: u64,
    pub is_work_group_fixed: bool,
}

#[derive(Clone, Copy)]
struct Simd {
    max_waves: u64,
    /// With 64 lanes. With 32, there are twice as many, and a block is twice as large.
    vgprs: u64,
    vgpr_block: u64,
    lds_bytes: u64,
    is_rdna: bool,
}

const GCN: Simd =
    Simd { max_waves: 10, vgprs: 256, vgpr_block: 4, lds_bytes: 64 << 10, is_rdna: false };
const CDNA2: Simd = Simd { max_waves: 8, vgprs: 512, vgpr_block: 8, ..GCN };
const CDNA4: Simd = Simd { lds_bytes: 160 << 10, ..CDNA2 };
const RDNA1: Simd = Simd { max_waves: 20, vgprs: 512, is_rdna: true, ..GCN };
const RDNA2: Simd = Simd { max_waves: 16, vgpr_block: 8, ..RDNA1 };
const LARGE_RDNA3: Simd = Simd { vgprs: 768, vgpr_block: 12, ..RDNA2 };

impl Simd {
    fn of(target: &Target) -> Option<Self> {
        let processor = target.generic_base().unwrap_or(&target.processor);
        Some(match processor.strip_prefix("gfx")?.as_bytes() {
            b"950" => CDNA4,
            b"90a" | [b'9', b'4', _] => CDNA2,
            [b'8', _, _] | [b'9', b'0', _] => GCN,
            [b'1', b'0', b'1', _] => RDNA1,
            b"1100" | b"1101" | b"1151" | b"1200" | b"1201" => LARGE_RDNA3,
            [b'1', b'0', b'3', _] | b"1102" | b"1103" | b"1150" | b"1152" | b"1153" => RDNA2,
            _ => return None,
        })
    }

    fn waves_by_registers(self, needs: &Needs) -> u64 {
        let scale = if needs.is_wave32 { 2 } else { 1 };
        let encoded_block = if self.is_rdna { 4 * scale } else { self.vgpr_block };
        let given = u64::from((needs.rsrc1 & VGPR_BLOCKS) + 1) * encoded_block;
        let by_sgprs = match needs.sgprs {
            _ if self.is_rdna => self.max_waves,
            ..=80 => 10,
            81..=88 => 9,
            89..=100 => 8,
            _ => 7,
        };
        (self.vgprs * scale / given.next_multiple_of(self.vgpr_block * scale)).min(by_sgprs)
    }

    fn waves_by_work_groups(self, needs: &Needs, rule: Rule) -> u64 {
        let compute_units = if self.is_rdna && needs.rsrc1 & WGP_MODE != 0 { 2 } else { 1 };
        let simds = if self.is_rdna { 2 * compute_units } else { 4 };
        let (slots, barriers) = (simds * self.max_waves, 16 * compute_units);
        let lanes = if needs.is_wave32 { 32 } else { 64 };
        let size = needs.max_work_group.clamp(1, MAX_WORK_GROUP).div_ceil(lanes);
        let lds = needs.lds_bytes.max(1);
        // A group of one wave needs no barrier.
        let fitting = |slots: u64, barriers: u64| match size {
            1 => slots,
            _ => (slots / size).min(barriers),
        };
        if rule == Rule::OneSimd {
            return fitting(40, 16).min(self.lds_bytes / lds) * size;
        }
        let by_lds = self.lds_bytes * compute_units / lds;
        let waves = fitting(slots, barriers).min(by_lds) * size;
        let single_waves = slots.min(by_lds);
        let may_shrink = rule != Rule::LargestGroup && !needs.is_work_group_fixed;
        match may_shrink && single_waves > waves {
            true => (single_waves * size.min(slots / single_waves)).div_ceil(simds),
            false => waves.div_ceil(simds),
        }
    }
}

impl Occupancy {
    /// `None` for a processor that is newer than this program. An unknown clang counts as the latest.
    pub fn of(needs: &Needs, target: &Target, clang_major: Option<u64>) -> Option<Self> {
        let simd = Simd::of(target)?;
        let rule = match clang_major {
            Some(..=15) => Rule::OneSimd,
            Some(..=19) => Rule::LargestGroup,
            _ => Rule::BestGroup,
        };
        let waves = |rule| {
            let by_work_groups = simd.waves_by_work_groups(needs, rule);
            simd.waves_by_registers(needs).min(by_work_groups).clamp(1, simd.max_waves)
        };
        Some(Self { waves: waves(rule), rule, neutral_waves: waves(Rule::LargestGroup) })
    }

    /// The waves of both by one rule, so that a change in clang's counting is not taken for a change
    /// in the code.
    pub fn beside(self, other: Self) -> [u64; 2] {
        [self, other].map(|it| if self.rule == other.rule { it.waves } else { it.neutral_waves })
    }
}

/// From gfx90a on, the AGPRs follow the VGPRs in one register file.
pub fn has_unified_registers(target: &Target) -> bool {
    Simd::of(target).is_some_and(|simd| !simd.is_rdna && simd.vgprs > GCN.vgprs)
}
