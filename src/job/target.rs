//! Target IDs, such as `gfx90a:sramecc+:xnack-`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const TRIPLE: &str = "amdgcn-amd-amdhsa--";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Target {
    pub processor: String,
    pub sramecc: Option<bool>,
    pub xnack: Option<bool>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a target ID such as gfx90a or gfx90a:sramecc+:xnack-")]
pub struct BadTarget(String);

/// LLVM is renaming `amdgcn` to `amdgpu` with a subarchitecture, as in `amdgpu9.0a-amd-amdhsa`.
pub fn is_amdgpu_triple(triple: &str) -> bool {
    triple.starts_with("amdgcn") || triple.starts_with("amdgpu")
}

impl Target {
    /// The default when no GPU is specified or found.
    pub fn fallback() -> Self {
        Self { processor: "gfx90a".into(), sramecc: None, xnack: None }
    }

    /// The target of an intercepted call that sets none.
    pub fn none() -> Self {
        Self { processor: "none".into(), ..Self::fallback() }
    }

    /// The name by which comgr knows this target.
    pub fn isa_name(&self) -> String {
        format!("{TRIPLE}{self}")
    }

    /// Whether code for this target can be loaded on `gpu`. Unknown features of `gpu` match
    /// anything.
    pub fn runs_on(&self, gpu: &Self) -> bool {
        let agree = |ours: Option<bool>, its: Option<bool>| {
            ours.zip(its).is_none_or(|(ours, its)| ours == its)
        };
        self.processor == gpu.processor
            && agree(self.sramecc, gpu.sramecc)
            && agree(self.xnack, gpu.xnack)
    }

    /// The generic target whose code this processor runs.
    pub fn generic(&self) -> Option<&'static str> {
        Some(match self.processor.strip_prefix("gfx")?.as_bytes() {
            b"900" | b"902" | b"904" | b"906" | b"909" | b"90c" => "gfx9-generic",
            [b'9', b'4' | b'5', _] => "gfx9-4-generic",
            [b'1', b'0', b'1', _] => "gfx10-1-generic",
            [b'1', b'0', b'3', _] => "gfx10-3-generic",
            [b'1', b'1', b'0' | b'5', _] => "gfx11-generic",
            [b'1', b'2', b'0', _] => "gfx12-generic",
            _ => return None,
        })
    }

    /// For a generic target, the processor whose device library it shares.
    pub fn generic_base(&self) -> Option<&'static str> {
        Some(match &*self.processor {
            "gfx9-generic" => "gfx900",
            "gfx9-4-generic" => "gfx942",
            "gfx10-1-generic" => "gfx1010",
            "gfx10-3-generic" => "gfx1030",
            "gfx11-generic" => "gfx1103",
            "gfx12-generic" => "gfx1200",
            _ => return None,
        })
    }

    /// GFX10 and later run 32 lanes unless told otherwise; earlier ones always run 64.
    pub fn defaults_to_wave32(&self) -> bool {
        self.processor.starts_with("gfx1")
    }

    /// From GFX10 on, HIP counts work-group processors, each of which is two compute units.
    pub fn cus_per_multiprocessor(&self) -> u32 {
        if self.defaults_to_wave32() { 2 } else { 1 }
    }
}

impl FromStr for Target {
    type Err = BadTarget;

    fn from_str(text: &str) -> Result<Self, BadTarget> {
        let bad = || BadTarget(text.into());
        // An ISA name has a triple and an environment before the ID.
        let id = match Vec::from_iter(text.splitn(5, '-'))[..] {
            [arch, "amd", "amdhsa", _, id] if is_amdgpu_triple(arch) => id,
            _ => text,
        };
        let mut parts = id.split(':');
        let processor = parts.next().unwrap_or_default();
        let model = processor.strip_prefix("gfx").filter(|model| !model.is_empty());
        if !model.ok_or_else(bad)?.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(bad());
        }
        let mut target = Self { processor: processor.into(), sramecc: None, xnack: None };
        for feature in parts {
            let setting = match feature {
                "sramecc+" | "sramecc-" => &mut target.sramecc,
                "xnack+" | "xnack-" => &mut target.xnack,
                _ => return Err(bad()),
            };
            if setting.replace(feature.ends_with('+')).is_some() {
                return Err(bad());
            }
        }
        Ok(target)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.processor)?;
        for (feature, setting) in [("sramecc", self.sramecc), ("xnack", self.xnack)] {
            if let Some(on) = setting {
                write!(f, ":{feature}{}", if on { '+' } else { '-' })?;
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for Target {
    type Error = BadTarget;

    fn try_from(text: String) -> Result<Self, BadTarget> {
        if text == Self::none().processor { Ok(Self::none()) } else { text.parse() }
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn features_are_put_in_canonical_order() {
        let target: Target = "gfx90a:xnack-:sramecc+".parse().unwrap();
        assert_eq!(target.to_string(), "gfx90a:sramecc+:xnack-");
    }

    #[test]
    fn an_isa_name_may_have_the_new_triple() {
        let target: Target = "amdgpu11-amd-amdhsa--gfx11-generic".parse().unwrap();
        assert_eq!(target.isa_name(), "amdgcn-amd-amdhsa--gfx11-generic");
    }

    #[test]
    fn malformed_ids_are_refused() {
        for text in
            ["", "gfx", "sm_80", "gfx90a:", "gfx90a:xnack", "gfx90a:xnack+:xnack-", "gfx9/x"]
        {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn isa_names_round_trip(processor in "gfx[0-9a-f]{3,4}", sramecc: Option<bool>, xnack: Option<bool>) {
            let target = Target { processor, sramecc, xnack };
            prop_assert_eq!(target.isa_name().parse::<Target>().unwrap(), target);
        }
    }
}
