//! The options of `MIOpenDriver conv`.

use std::collections::HashMap;

use super::words::{is_option, is_variable};

/// The long name, the short one and the default of each option that decides which kernels are used.
#[rustfmt::skip]
const OPTIONS: [(&str, char, &str); 38] = [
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
    ("search", 's', "0"), ("tuning_policy", '&', "0"), ("math_type", 'M', "0"),
    ("tensor_vect", 'Z', "0"), ("in_cast_type", 'U', "-1"), ("out_cast_type", 'T', "-1"), ("wei_cast_type", 'R', "-1"),
];
/// These are taken only with their defaults.
const UNSUPPORTED: [&str; 4] = ["tensor_vect", "in_cast_type", "out_cast_type", "wei_cast_type"];
/// These concern only the driver's own measuring, checking and files.
#[rustfmt::skip]
const IGNORED: [(&str, char); 16] = [
    ("iter", 'i'), ("verify", 'V'), ("verification_cache", 'C'), ("time", 't'), ("wall", 'w'),
    ("printconv", 'P'), ("dump_output", 'o'), ("in_data", 'd'), ("weights", 'e'), ("in_bias", 'a'),
    ("dout_data", 'D'), ("gpualloc", 'G'), ("pad_val", 'r'), ("vector_length", 'L'),
    ("gpubuffer_check", '~'), ("init_output_nan", 'N'),
];

pub struct Options<'a> {
    /// By long name, with the defaults.
    pub values: HashMap<&'static str, &'a str>,
    /// Unknown options and variables.
    pub skipped: Vec<&'a str>,
}

/// The long name of an option that the driver has.
pub fn long_name(word: &str) -> Option<&'static str> {
    let name = word.trim_start_matches('-');
    let mut all = OPTIONS.iter().map(|(long, short, _)| (*long, *short)).chain(IGNORED);
    let found = all.find(|(long, short)| name == *long || name.chars().eq([*short]));
    found.map(|(long, _)| long).filter(|_| is_option(word))
}

impl<'a> Options<'a> {
    /// Words after the last option are taken for prose, or for a table's next column.
    pub fn parse(words: &'a [String]) -> Result<Self, String> {
        let mut values = HashMap::from_iter(OPTIONS.map(|(long, _, default)| (long, default)));
        let mut skipped = Vec::new();
        let mut words = words.iter().map(String::as_str).peekable();
        while let Some(word) = words.next() {
            let value = words.next_if(|next| is_option(word) && !is_option(next));
            let known = long_name(word).map(|name| OPTIONS.iter().find(|(long, ..)| *long == name));
            match (known, value) {
                (Some(Some((long, _, default))), Some(value))
                    if UNSUPPORTED.contains(long) && value != *default =>
                {
                    return Err(format!("--{long} is not supported"));
                }
                (Some(Some((long, ..))), Some(value)) => _ = values.insert(*long, value),
                (Some(Some(_)), None) => return Err(format!("{word} has no value")),
                (Some(None), _) => {}
                (None, _)
                    if is_option(word) || is_variable(word) || ["...", "…"].contains(&word) =>
                {
                    skipped.push(word)
                }
                (None, _) if words.clone().any(|later| long_name(later).is_some()) => {
                    return Err(format!("`{word}` stands among its options"));
                }
                (None, _) => {}
            }
        }
        Ok(Self { values, skipped })
    }
}
