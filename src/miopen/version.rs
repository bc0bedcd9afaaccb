//! MIOpen's version, as it logs it and names its cache's directory.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::recipe::miopen::MiopenVersion;
use crate::util::version_numbers;

/// Three numbers, each followed by a dot, and then the commit if the build knew it: `3.4.0.` or
/// `3.3.0.a85ca8a54-dirty`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[display("{}", _0.trim_end_matches('.'))]
pub struct Version(String);

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let is_number = |part: &&str| part.parse::<u32>().is_ok();
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        let numbers = text.split('.').take(3).filter(is_number).count();
        (is_plain && numbers == 3).then(|| Self(text.into()))
    }

    pub fn dir_name(&self) -> &str {
        &self.0
    }

    /// Several ROCm releases may share them.
    pub fn numbers(&self) -> Vec<u64> {
        version_numbers(&self.0).into_iter().take(3).collect()
    }

    pub fn release(&self) -> MiopenVersion {
        let numbers = self.numbers();
        MiopenVersion(numbers[0], numbers[1])
    }

    /// Abbreviated.
    pub fn commit(&self) -> Option<&str> {
        let word = self.0.splitn(4, '.').nth(3)?.split('-').next()?;
        (word.len() >= 4 && word.bytes().all(|c| c.is_ascii_hexdigit())).then_some(word)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commit_follows_the_numbers() {
        for (text, commit) in [
            ("3.4.0.", None),
            ("3.4.0", None),
            ("3.4.0.custom", None),
            ("3.4.0.1234567", Some("1234567")),
            ("3.4.0.a85ca8a54-dirty", Some("a85ca8a54")),
        ] {
            let version = Version::parse(text).unwrap();
            assert_eq!((version.numbers(), version.commit()), (vec![3, 4, 0], commit));
        }
        for text in ["", "3.4", "3.4.x", "3.4.0./..", "rocm-3.4.0"] {
            assert_eq!(Version::parse(text), None);
        }
    }
}
