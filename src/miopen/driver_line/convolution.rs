//! The problem that a `MIOpenDriver conv` line describes.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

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
    /// Set for immediate mode.
    pub solution: Option<Solution>,
    pub search: Search,
    /// `miopenTuningPolicy_t`, or 0.
    pub tuning_policy: u32,
    /// `miopenMathType_t`.
    pub math_type: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Solution {
    /// 0 for the best.
    Id(u64),
    /// MIOpen's interface cannot look a solver up by its name.
    Named,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Search {
    None,
    /// `exhaustiveSearch`, which tunes the solvers.
    Exhaustive,
    /// With the Normal find mode too, as PyTorch's `cudnn.benchmark` asks.
    Benchmark,
}

impl DataType {
    pub fn of_operation(name: &str) -> Option<Self> {
        match name {
            "conv" => Some(Self::Float),
            "convfp16" => Some(Self::Half),
            "convbfp16" => Some(Self::BFloat16),
            "convint8" => Some(Self::Int8),
            _ => None,
        }
    }
}

impl Convolution {
    pub(super) fn parse(data_type: DataType, values: &HashMap<&str, &str>) -> Result<Self, String> {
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
            solution: match values["solution"].parse::<i64>() {
                Ok(id) => id.try_into().ok().map(Solution::Id),
                Err(_) if values["solution"].starts_with(char::is_uppercase) => {
                    Some(Solution::Named)
                }
                Err(_) => return Err(bad("solution")),
            },
            search: if number("search", 0)? == 0 { Search::None } else { Search::Exhaustive },
            tuning_policy: number("tuning_policy", 0)?,
            math_type: number("math_type", 0)?,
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
