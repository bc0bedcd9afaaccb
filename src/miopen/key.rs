//! MIOpen's cache key. MIOpen compares it byte for byte, so it is never normalized.

use serde::{Deserialize, Serialize};

use crate::job::Target;
use crate::util::Text;

const UNSET_NUMBERS: [&str; 2] = ["-DMIO_BN_N_ELEMENTS=", "-DMIO_BN_GRP0_FINAL="];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    /// The source's file name, and `.o`, or `.obj` on Windows.
    pub name: String,
    /// The solver's options, and ` -mcpu=` with the processor.
    pub args: String,
}

impl Key {
    pub fn source_name(&self) -> &str {
        self.name.strip_suffix(".o").or(self.name.strip_suffix(".obj")).unwrap_or(&self.name)
    }

    pub fn names_an_object(&self) -> bool {
        self.source_name() != self.name
    }

    /// None unless the key ends in a whole target. No processor's name is the start of another's.
    pub fn target(&self) -> Option<Target> {
        let target: Target = self.args.rsplit_once(" -mcpu=")?.1.parse().ok()?;
        let model = target.processor.strip_prefix("gfx")?;
        let length = if model.starts_with('1') { 4 } else { 3 };
        (model.len() == length && model.bytes().all(|c| c.is_ascii_hexdigit())).then_some(target)
    }

    /// MIOpen splits at white space, and knows no quoting.
    pub fn options(&self) -> Vec<Text> {
        self.args
            .split_whitespace()
            .filter(|word| !word.starts_with("-mcpu="))
            .map(Text::from)
            .collect()
    }

    /// MIOpen 7.2 sets two of batch norm's numbers only for variant 2. Later releases start both at 1.
    pub fn is_unstable(&self) -> bool {
        let value = |name| self.args.split_whitespace().find_map(|word| word.strip_prefix(name));
        let numbers = UNSET_NUMBERS.map(value);
        self.name.starts_with("MIOpenBatchNorm")
            && value("-DMIO_BN_VARIANT=").is_some_and(|variant| variant != "2")
            && numbers[0].is_some()
            && numbers.into_iter().flatten().any(|number| number != "1")
    }

    /// The options, without those that change from run to run.
    pub fn stable_args(&self) -> String {
        let unstable = if self.is_unstable() { &UNSET_NUMBERS[..] } else { &[] };
        let is_stable = |word: &&str| !unstable.iter().any(|start| word.starts_with(start));
        Vec::from_iter(self.args.split(' ').filter(is_stable)).join(" ")
    }

    /// Whether MIOpen makes the source at run time: with MLIR, or from a string that it names by hash.
    pub fn is_generated(&self) -> bool {
        let name = self.source_name();
        name.ends_with(".mlir") || (name.len() == 32 && name.bytes().all(|c| c.is_ascii_hexdigit()))
    }
}
