//! Decides which keys must share a shard, from MIOpen's sources alone, so that every host agrees.

use std::collections::HashSet;

use super::sources::KernelSource;
use super::{Gpu, Key, Miopen};
use crate::clang::options::groups;
use crate::clang::scan::is_name_part;
use crate::util::Digest;

pub struct ShardKeys<'a> {
    miopen: &'a Miopen,
    /// The last source that was asked about, and every name in it and its headers.
    names: (String, HashSet<Vec<u8>>),
}

impl<'a> ShardKeys<'a> {
    pub fn new(miopen: &'a Miopen) -> Self {
        Self { miopen, names: Default::default() }
    }

    /// Equal for keys that differ only in macros that their source never names.
    pub fn digest(&mut self, key: &Key, gpu: &Gpu) -> Digest {
        if self.names.0 != key.name {
            let contents =
                match (self.miopen.kernel(key.source_name()), self.miopen.source_of(key, gpu)) {
                    (Some(kernel), _) => Some(kernel.contents.clone()),
                    (None, KernelSource::Captured(capture)) => capture.inputs(key).ok(),
                    (None, KernelSource::Recipe) => None,
                };
            let texts = contents.iter().flat_map(|contents| contents.iter());
            let names = texts.flat_map(|(_, text)| text.split(|byte| !is_name_part(byte)));
            let names: HashSet<_> = names.collect();
            self.names = (key.name.clone(), names.into_iter().map(Vec::from).collect());
        }
        let options = key.options();
        let telling = groups(&options)
            .filter(|group| group.macro_name().is_none_or(|name| self.names.1.contains(name)));
        Digest::of_value(&(&key.name, key.target(), Vec::from_iter(telling.map(|it| it.0))))
    }
}
