//! The GPU that a captured program is shown, and the cards that `--gpu` knows.

use std::num::NonZeroU32;
use std::str::FromStr;

use crate::job::Target;
use crate::toolchain::gpus;

/// For a GPU that is in no row below.
const DEFAULT_MEMORY_GIB: u32 = 64;
/// On the cards that have these, SRAM ECC is on.
const WITH_FEATURES: [&str; 5] = ["gfx906", "gfx908", "gfx90a", "gfx942", "gfx950"];
/// These have XNACK, and no SRAM ECC.
const WITH_XNACK: [&str; 8] =
    ["gfx900", "gfx902", "gfx909", "gfx90c", "gfx1010", "gfx1011", "gfx1012", "gfx1013"];
/// Tensile tells cards with one processor apart by their PCI device IDs.
const CHIP_IDS: [(&str, u32); 9] = [
    ("MI355X", 0x75a3),
    ("MI350X", 0x75a0),
    ("MI325X", 0x74a5),
    ("MI300X", 0x74a1),
    ("MI300A", 0x74a0),
    ("MI250X", 0x7408),
    ("MI250", 0x740c),
    ("MI210", 0x740f),
    ("MI100", 0x738c),
];

/// The model, its LLVM target name, its compute units and its VRAM in GiB. An MI250 or MI250X is two
/// devices, and its row is for one.
#[rustfmt::skip]
const CARDS: &[Card] = &[
    // "AMD GPU specifications" in ROCm 7.13's documentation (`reference/gpu-specs.html`).
    card("MI355X", "gfx950", 256, 288),
    card("MI350X", "gfx950", 256, 288),
    // The targets are from LLVM's `AMDGPUUsage.rst`, and the sizes from a third party's copy of that table.
    card("RX9070XT", "gfx1201", 64, 16),
    card("RX9070", "gfx1201", 56, 16),
    card("RX9060XT", "gfx1200", 32, 16),
    // "Accelerator and GPU hardware specifications" in ROCm/ROCm (`docs/reference/gpu-arch-specs.rst`).
    card("MI325X", "gfx942", 304, 256),
    card("MI300X", "gfx942", 304, 192),
    card("MI300A", "gfx942", 228, 128),
    card("MI250X", "gfx90a", 110, 64),
    card("MI250", "gfx90a", 104, 64),
    card("MI210", "gfx90a", 104, 64),
    card("MI100", "gfx908", 120, 32),
    card("MI60", "gfx906", 64, 32),
    card("MI50", "gfx906", 60, 32),
    card("W7900", "gfx1100", 96, 48),
    card("W7800", "gfx1100", 70, 32),
    card("W7700", "gfx1101", 48, 16),
    card("V710", "gfx1101", 54, 28),
    card("W6800", "gfx1030", 60, 32),
    card("V620", "gfx1030", 72, 32),
    card("RX7900XTX", "gfx1100", 96, 24),
    card("RX7900XT", "gfx1100", 84, 20),
    card("RX7900GRE", "gfx1100", 80, 16),
    card("RX7800XT", "gfx1101", 60, 16),
    card("RX7700XT", "gfx1101", 54, 12),
    card("RX7600", "gfx1102", 32, 8),
    card("RX6950XT", "gfx1030", 80, 16),
    card("RX6900XT", "gfx1030", 80, 16),
    card("RX6800XT", "gfx1030", 72, 16),
    card("RX6800", "gfx1030", 60, 16),
    card("RX6700XT", "gfx1031", 40, 12),
    card("RX6600XT", "gfx1032", 32, 8),
    card("RX6600", "gfx1032", 28, 8),
];

#[derive(Clone, Copy, Debug)]
pub struct Card {
    name: &'static str,
    processor: &'static str,
    compute_units: u32,
    memory_gib: u32,
}

#[derive(Clone)]
pub struct Device {
    pub target: Target,
    /// As HIP counts them.
    pub cus: NonZeroU32,
    pub memory_gib: u32,
    /// 0 if it is not known.
    pub chip_id: u32,
}

const fn card(
    name: &'static str,
    processor: &'static str,
    compute_units: u32,
    memory_gib: u32,
) -> Card {
    Card { name, processor, compute_units, memory_gib }
}

impl Card {
    /// Says that the runtime will report another processor for this card.
    pub fn override_note(self) -> Option<String> {
        let seen = self.device().target.processor;
        (seen != self.processor).then(|| {
            format!(
                "{} makes the {} a {seen}, and not a {}",
                gpus::OVERRIDE_VARIABLE,
                self.name,
                self.processor
            )
        })
    }

    pub fn device(self) -> Device {
        let target: Target = self.processor.parse().expect("the table has targets");
        let cus = self.compute_units / target.cus_per_multiprocessor();
        let cus = NonZeroU32::new(cus).expect("the table has no zero");
        let chip_id = CHIP_IDS.iter().find(|(name, _)| *name == self.name).map_or(0, |(_, id)| *id);
        let target = gpus::overriding().unwrap_or(target);
        Device { memory_gib: self.memory_gib, chip_id, ..Device::new(target, cus) }
    }
}

impl FromStr for Card {
    type Err = String;

    /// Takes `MI300X` as well as `AMD Instinct MI300X`, and `7900xtx` for `RX7900XTX`.
    fn from_str(text: &str) -> Result<Self, String> {
        let model = |name: &str| {
            let plain: String = name.chars().filter(char::is_ascii_alphanumeric).collect();
            let brands = ["AMD", "INSTINCT", "RADEON", "AI", "PRO", "RX"];
            let without = |rest: String, brand| rest.strip_prefix(brand).unwrap_or(&rest).into();
            brands.into_iter().fold(plain.to_uppercase(), without)
        };
        CARDS.iter().copied().find(|card| model(card.name) == model(text)).ok_or_else(|| {
            let names = Vec::from_iter(CARDS.iter().map(|card| card.name)).join(", ");
            format!("the known cards are {names}; for another, give --arch and --cus")
        })
    }
}

impl Device {
    /// A real device reports each feature that it has, so those that `target` leaves open get the
    /// runtime's defaults.
    pub fn new(mut target: Target, cus: NonZeroU32) -> Self {
        let has_both = WITH_FEATURES.contains(&&*target.processor);
        if has_both {
            target.sramecc.get_or_insert(true);
        }
        if has_both || WITH_XNACK.contains(&&*target.processor) {
            target.xnack.get_or_insert(std::env::var_os("HSA_XNACK").is_some_and(|it| it == "1"));
        }
        Self { target, cus, memory_gib: DEFAULT_MEMORY_GIB, chip_id: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_what_miopen_names_its_databases_for() {
        for (name, arch, cus) in [
            ("MI250X", "gfx90a:sramecc+:xnack-", 0x6e),
            ("AMD Instinct MI300X", "gfx942:sramecc+:xnack-", 0x130),
            ("mi100", "gfx908:sramecc+:xnack-", 0x78),
            ("Radeon PRO V620", "gfx1030", 36),
            ("7900 xtx", "gfx1100", 48),
            ("RX-7900-XT", "gfx1100", 42),
        ] {
            let device = name.parse::<Card>().unwrap().device();
            assert_eq!((&*device.target.to_string(), device.cus.get()), (arch, cus), "{name}");
        }
        for card in CARDS {
            assert_eq!(card.name.parse::<Card>().unwrap().name, card.name);
        }
        assert!("MI30".parse::<Card>().unwrap_err().contains("MI300A, MI250X"));
    }
}
