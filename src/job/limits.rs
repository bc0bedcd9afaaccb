//! A job's time and address space limits.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub time: Duration,
    /// Address space, the compiler's own libraries included.
    pub memory: Size,
}

impl Limits {
    pub const MAX_TIME: Duration = Duration::from_secs(1_000_000_000);
}

impl Default for Limits {
    fn default() -> Self {
        Self { time: Duration::from_secs(600), memory: Size(16 << 30) }
    }
}

/// A count of bytes, written with a binary unit: `512M`, `1.5GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Size(pub u64);

#[derive(Debug, thiserror::Error)]
#[error("expected a size such as 512M or 4G")]
pub struct BadSize;

const UNITS: [&str; 5] = ["", "K", "M", "G", "T"];

impl FromStr for Size {
    type Err = BadSize;

    fn from_str(text: &str) -> Result<Self, BadSize> {
        let text = text.to_ascii_uppercase();
        let text = text.strip_suffix("IB").or(text.strip_suffix('B')).unwrap_or(&text);
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let power = UNITS.iter().position(|known| *known == unit).ok_or(BadSize)?;
        let number: f64 = number.trim().parse().map_err(|_| BadSize)?;
        let bytes = number * 1024_f64.powi(power as i32);
        (0.0..i64::MAX as f64).contains(&bytes).then_some(Self(bytes as u64)).ok_or(BadSize)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let number = self.0 as f64 / 1024_f64.powi(power as i32);
        let suffix = if power == 0 { "B" } else { "iB" };
        write!(f, "{} {}{suffix}", (number * 10.0).round() / 10.0, UNITS[power])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (text, bytes) in [("4G", 4 << 30), ("512mb", 512 << 20), ("1.5 KiB", 1536), ("7", 7)] {
            assert_eq!(text.parse::<Size>().unwrap(), Size(bytes));
        }
        for text in ["", "G", "-1G", "4X", "inf", "1e3", "99999999999T"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_printed_size_reads_back_to_within_its_rounding(bytes in 0..1_u64 << 50) {
            let Size(read) = Size(bytes).to_string().parse().unwrap();
            prop_assert!(read.abs_diff(bytes) <= bytes / 20);
        }
    }
}
