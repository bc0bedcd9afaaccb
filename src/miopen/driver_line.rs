//! `MIOpenDriver` command lines, as `MIOPEN_ENABLE_LOGGING_CMD=1` prints them and people write them.

use std::collections::{BTreeMap, HashMap};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::util::{Text, counted};

const PROGRAM: &str = "MIOpenDriver";
const MAX_NAMED: usize = 5;

/// The long name, the short one and the default of each option that decides which kernels are used.
#[rustfmt::skip]
const OPTIONS: [(&str, char, &str); 35] = [
    ("batchsize", 'n', "100"), ("in_channels", 'c', "3"), ("out_channels", 'k', "32"), ("group_count", 'g', "1"),
    ("in_d", '!', "32"), ("in_h", 'H', "32"), ("in_w", 'W', "32"),
    ("fil_d", '@', "3"), ("fil_h", 'y', "3"), ("fil_w", 'x', "3"),
    ("pad_d", '$', "0"), ("pad_h", 'p', "0"), ("pad_w", 'q', "0"),
    ("conv_stride_d", '#', "1"), ("conv_stride_h", 'u', "1"), ("conv_stride_w", 'v', "1"),
    ("dilation_d", '^', "1"), ("dilation_h", 'l', "1"), ("dilation_w", 'j', "1"),
    ("trans_output_pad_d", '%', "0"), ("trans_output_pad_h", 'Y', "0"), ("trans_output_pad_w", 'X', "0"),
    ("in_layout", 'I', ""), ("fil_layout", 'f', ""), ("out_layout", 'O', ""),
    ("spatial_dim", '_', "2"), ("forw", 'F', "0"), ("mode", 'm', "conv"), ("pad_mode", 'z', "default"),
    ("bias", 'b', "0"), ("solution", 'S', "-1"),
    ("tensor_vect", 'Z', "0"), ("in_cast_type", 'U', "-1"), ("out_cast_type", 'T', "-1"), ("wei_cast_type", 'R', "-1"),
];
/// These are taken only with their defaults.
const UNSUPPORTED: [&str; 4] = ["tensor_vect", "in_cast_type", "out_cast_type", "wei_cast_type"];
/// These concern only the driver's own measuring, checking and files.
#[rustfmt::skip]
const IGNORED: [(&str, char); 15] = [
    ("iter", 'i'), ("verify", 'V'), ("verification_cache", 'C'), ("time", 't'), ("wall", 'w'), ("search", 's'),
    ("printconv", 'P'), ("dump_output", 'o'), ("in_data", 'd'), ("weights", 'e'), ("in_bias", 'a'),
    ("dout_data", 'D'), ("gpualloc", 'G'), ("pad_val", 'r'), ("vector_length", 'L'),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DataType {
    Float,
    Half,
    BFloat16,
    Int8,
}

/// Each list has a number for the depth if there is one, the height and the width.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Convolution {
    pub data_type: DataType,
    pub batch: u32,
    pub in_channels: u32,
    pub out_channels: u32,
    pub groups: u32,
    pub input: Vec<u32>,
    pub filter: Vec<u32>,
    pub pads: Vec<u32>,
    pub strides: Vec<u32>,
    pub dilations: Vec<u32>,
    pub output_pads: Vec<u32>,
    /// For the input, the filter and the output.
    pub is_channels_last: [bool; 3],
    pub is_transposed: bool,
    pub has_bias: bool,
    /// Forward, backward data and backward weights.
    pub passes: [bool; 3],
    /// Set for immediate mode, to 0 for the best solution.
    pub solution: Option<u64>,
}

#[derive(Clone, Display)]
#[display("line {line} of {path}")]
pub struct Place {
    pub path: Text,
    pub line: u64,
}

/// The distinct lines of some inputs.
#[derive(Default)]
pub struct DriverLines {
    pub convolutions: BTreeMap<Convolution, Place>,
    /// The count of lines for each other operation.
    others: BTreeMap<String, u64>,
    /// The first few lines that cannot be used, each with the reason.
    bad: Vec<String>,
    bad_count: u64,
}

/// Cheap enough to try on every line of a log.
pub fn may_be_one(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b"conv") || bstr::ByteSlice::contains_str(line, PROGRAM)
}

impl DriverLines {
    /// Ignores a line that has no command.
    pub fn add(&mut self, line: &str, place: Place) {
        let line = line.trim_start();
        let bare = Some(line).filter(|line| line.starts_with("conv"));
        let commands = line.split(PROGRAM).skip(1).chain(bare).filter(|_| !line.starts_with('#'));
        for (operation, words) in commands.filter_map(split_command) {
            let data_type = match operation {
                "conv" => DataType::Float,
                "convfp16" => DataType::Half,
                "convbfp16" => DataType::BFloat16,
                "convint8" => DataType::Int8,
                _ => {
                    *self.others.entry(operation.into()).or_default() += 1;
                    continue;
                }
            };
            match Convolution::parse(data_type, &words) {
                Ok(convolution) => {
                    _ = self.convolutions.entry(convolution).or_insert(place.clone())
                }
                Err(reason) => {
                    self.bad_count += 1;
                    self.bad.extend(
                        (self.bad.len() < MAX_NAMED).then(|| format!("{place} ({reason})")),
                    );
                }
            }
        }
    }

    pub fn extend(&mut self, other: Self) {
        self.convolutions.extend(other.convolutions);
        other
            .others
            .into_iter()
            .for_each(|(name, count)| *self.others.entry(name).or_default() += count);
        self.bad.extend(other.bad);
        self.bad.truncate(MAX_NAMED);
        self.bad_count += other.bad_count;
    }

    pub fn is_empty(&self) -> bool {
        self.convolutions.is_empty() && self.others.is_empty() && self.bad.is_empty()
    }

    /// Names the lines that give no keys.
    pub fn left_out(&self) -> Vec<String> {
        let others = (!self.others.is_empty()).then(|| {
            let counts = Vec::from_iter(self.others.iter().map(|(name, count)| format!("{count} {name}")));
            format!(
                "leaving out {} of other operations ({}), which only `capture` or a log of level 6 can give",
                counted(self.others.values().sum::<u64>(), "MIOpenDriver line"),
                counts.join(", ")
            )
        });
        let bad = (self.bad_count > 0).then(|| {
            let more = if self.bad_count > self.bad.len() as u64 { ", and more" } else { "" };
            let count = counted(self.bad_count, "MIOpenDriver line");
            format!(
                "leaving out {count} that cannot be read: {}{more}",
                Text::from(self.bad.join(", "))
            )
        });
        others.into_iter().chain(bad).collect()
    }
}

/// The operation and its options, up to whatever a shell, a table or another message puts after them.
fn split_command(text: &str) -> Option<(&str, Vec<&str>)> {
    let text = text.trim_start_matches(['"', '\'']).split("MIOpen(").next()?;
    let text = text.split(['|', ';', '&', ',', '"', '\'', '`']).next()?;
    let mut words =
        text.split_whitespace().take_while(|word| !word.starts_with('#') && !word.contains('>'));
    let operation =
        words.next().filter(|word| word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))?;
    let words: Vec<&str> = words.collect();
    let is_option = |word: &&str| word.starts_with('-') && !word.trim_matches('-').is_empty();
    words.first().is_some_and(is_option).then_some((operation, words))
}

/// Every option's value, by its long name.
fn values<'a>(words: &[&'a str]) -> Result<HashMap<&'static str, &'a str>, String> {
    let mut values = HashMap::from_iter(OPTIONS.map(|(long, _, default)| (long, default)));
    for pair in words.chunks(2) {
        let names = |long: &str, short: char| {
            [format!("--{long}"), format!("-{short}")].contains(&pair[0].into())
        };
        match (OPTIONS.iter().find(|(long, short, _)| names(long, *short)), pair.get(1)) {
            (Some((long, _, default)), Some(value))
                if UNSUPPORTED.contains(long) && value != default =>
            {
                return Err(format!("--{long} is not supported"));
            }
            (Some((long, ..)), Some(value)) => _ = values.insert(*long, *value),
            (Some(_), None) => return Err(format!("{} has no value", pair[0])),
            (None, _) if IGNORED.iter().any(|(long, short)| names(long, *short)) => {}
            (None, _) => return Err(format!("{} is not a known option", pair[0])),
        }
    }
    Ok(values)
}

impl Convolution {
    fn parse(data_type: DataType, words: &[&str]) -> Result<Self, String> {
        let values = values(words)?;
        let bad = |name: &str| format!("--{name} cannot be {}", values[name]);
        let number = |name: &str, least: u32| {
            values[name]
                .parse()
                .ok()
                .filter(|it| (least..=i32::MAX as u32).contains(it))
                .ok_or_else(|| bad(name))
        };
        let (axes, layouts) = match values["spatial_dim"] {
            "2" => ("hw", ["NCHW", "NHWC"]),
            "3" => ("dhw", ["NCDHW", "NDHWC"]),
            _ => return Err(bad("spatial_dim")),
        };
        let list = |prefix: &str, least| -> Result<Vec<u32>, String> {
            axes.chars().map(|axis| number(&format!("{prefix}_{axis}"), least)).collect()
        };
        let choice = |name: &str, [no, yes]: [&str; 2]| match values[name] {
            value if value == yes || value == no || value.is_empty() => Ok(value == yes),
            _ => Err(bad(name)),
        };
        let passes = match number("forw", 0)? {
            0 if data_type == DataType::Int8 => 1,
            0 => 7,
            mask @ 1..=7 => mask,
            _ => return Err(bad("forw")),
        };
        let mut convolution = Self {
            data_type,
            batch: number("batchsize", 1)?,
            in_channels: number("in_channels", 1)?,
            out_channels: number("out_channels", 1)?,
            groups: number("group_count", 0)?.max(1),
            input: list("in", 1)?,
            filter: list("fil", 1)?,
            pads: list("pad", 0)?,
            strides: list("conv_stride", 1)?,
            dilations: list("dilation", 1)?,
            output_pads: list("trans_output_pad", 0)?,
            is_channels_last: [
                choice("in_layout", layouts)?,
                choice("fil_layout", layouts)?,
                choice("out_layout", layouts)?,
            ],
            is_transposed: choice("mode", ["conv", "trans"])?,
            has_bias: number("bias", 0)? != 0,
            passes: [1, 2, 4].map(|bit| passes & bit != 0),
            solution: values["solution"]
                .parse::<i64>()
                .map_err(|_| bad("solution"))?
                .try_into()
                .ok(),
        };
        if [convolution.in_channels, convolution.out_channels]
            .iter()
            .any(|it| it % convolution.groups != 0)
        {
            return Err("--group_count does not divide the channels".into());
        }
        match values["pad_mode"] {
            "default" => {}
            mode @ ("same" | "valid") => convolution.choose_pads(mode == "same"),
            _ => return Err(bad("pad_mode")),
        }
        Ok(convolution)
    }

    /// As TensorFlow's `SAME` and `VALID` do. The driver leaves the pads of a dilated filter alone.
    fn choose_pads(&mut self, is_same: bool) {
        let all_ones = |list: &[u32]| list.iter().all(|it| *it == 1);
        if !self.is_transposed && (all_ones(&self.dilations) || all_ones(&self.filter)) {
            for (axis, pad) in self.pads.iter_mut().enumerate() {
                let last_step = (self.input[axis] - 1) % self.strides[axis] + 1;
                *pad = if is_same { self.filter[axis].saturating_sub(last_step) / 2 } else { 0 };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn read(line: &str) -> DriverLines {
        let mut lines = DriverLines::default();
        lines.add(line, Place { path: "list".into(), line: 1 });
        lines
    }

    fn only(line: &str) -> Convolution {
        let lines = read(line);
        assert_eq!((lines.convolutions.len(), lines.left_out()), (1, Vec::new()), "{line}");
        lines.convolutions.into_keys().next().unwrap()
    }

    #[test]
    fn each_option_reaches_its_own_field() {
        let line = "convbfp16 -n 2 -c 6 --in_d 11 -H 12 -W 13 -k 9 --fil_d 3 -y 4 -x 5 --pad_d 0 -p 1 -q 2 -# 1 -u 2 \
            -v 3 --dilation_d 3 -l 2 -j 1 -Y 1 --spatial_dim 3 --fil_layout NDHWC -m trans -g 3 -F 6 -t 1 -S 85";
        let wanted = Convolution {
            data_type: DataType::BFloat16,
            batch: 2,
            in_channels: 6,
            out_channels: 9,
            groups: 3,
            input: vec![11, 12, 13],
            filter: vec![3, 4, 5],
            pads: vec![0, 1, 2],
            strides: vec![1, 2, 3],
            dilations: vec![3, 2, 1],
            output_pads: vec![0, 1, 0],
            is_channels_last: [false, true, false],
            is_transposed: true,
            has_bias: false,
            passes: [false, true, true],
            solution: Some(85),
        };
        assert_eq!(only(line), wanted);
        assert_eq!(only("conv -H 224 -W 9 -y 7 -x 5 -u 2 -v 2 -z same").pads, [2, 2]);
    }

    #[test]
    fn a_line_that_gives_no_keys_is_named() {
        for (line, said) in [
            ("./bin/MIOpenDriver bnormfp16 -n 1", "(1 bnormfp16)"),
            ("MIOpenDriver convfp8 -n 1", "(1 convfp8)"),
            ("MIOpenDriver conv -n $BATCH", "line 1 of list (--batchsize cannot be $BATCH)"),
            ("MIOpenDriver conv -n 1 -c", "-c has no value"),
            ("MIOpenDriver conv -n 1 --new 2", "--new is not a known option"),
            ("MIOpenDriver conv -c 3 -g 2", "does not divide"),
            ("MIOpenDriver convint8 -Z 1", "--tensor_vect is not supported"),
        ] {
            assert!(read(line).left_out()[0].contains(said), "{line}");
        }
        for line in [
            "# MIOpenDriver conv -n 1",
            "run MIOpenDriver with these:",
            "conv1 - loss 0.3",
            "converged",
        ] {
            assert!(read(line).is_empty(), "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_command_survives_every_wrapping(
            options in "( -[nckHW] [1-9][0-9]?| --(pad|fil)_[hw] [1-7]){1,6}",
            before in "(|  12 \\./bin/|\\[rank3\\]:MIOpen\\(HIP\\): Command \\[LogCmdConvolution\\] \\./bin/|\\| `|7,\")",
            after in "(| -t 1| > out| 2>&1 \\| tee| # first|` \\||\",0\\.3|;)",
        ) {
            prop_assert_eq!(only(&format!("{before}MIOpenDriver convfp16{options}{after}")), only(&format!("convfp16{options}")));
        }

        #[test]
        fn any_values_are_taken_or_named(options in "( -[nckHWyxpquvljgFSz_] (-?[0-9]{1,11}|same|)){1,8}") {
            let lines = read(&format!("conv{options}"));
            prop_assert_eq!(lines.convolutions.len() + lines.left_out().len(), 1);
        }
    }
}
