//! Offload bundles, as `clang-offload-bundler` writes them for `hipModuleLoad` and into libraries.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::Read;
use std::ops::Range;

use object::{Object, ObjectSection};

use crate::job::Target;

const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
/// Every bundle has an entry for the host, though it is empty.
const HOST: &str = "host-x86_64-unknown-linux-gnu-";
/// The runtime uses the code objects where they lie.
const ALIGNMENT: usize = 4096;
const COMPRESSED_MAGIC: &[u8] = b"CCOB";
/// A library has a bundle for each source, and nearly all have the same targets.
const MAX_BUNDLES: usize = 64;
const MAX_UNPACKED: u64 = 4 << 30;
const ELF_ABI_VERSION: usize = 8;
const CODE_OBJECT_V4: u8 = 2;

pub fn bundle(objects: &[(&Target, &[u8])]) -> Vec<u8> {
    let mut entries = vec![(HOST.to_owned(), &[][..])];
    for (target, object) in objects {
        let kind =
            if object.get(ELF_ABI_VERSION) < Some(&CODE_OBJECT_V4) { "hip" } else { "hipv4" };
        entries.push((format!("{kind}-{}", target.isa_name()), object));
    }
    let number = |value: usize| (value as u64).to_le_bytes();
    let mut header = [MAGIC, &number(entries.len())].concat();
    let mut bytes =
        vec![0; header.len() + entries.iter().map(|(id, _)| 3 * 8 + id.len()).sum::<usize>()];
    for (id, object) in entries {
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        header.extend([bytes.len(), object.len(), id.len()].map(number).concat());
        header.extend(id.as_bytes());
        bytes.extend(object);
    }
    bytes[..header.len()].copy_from_slice(&header);
    bytes
}

/// Two targets that one GPU could both run, so that the runtime could not choose.
pub fn conflict(targets: &[Target]) -> Option<(&Target, &Target)> {
    let mut pairs = targets
        .iter()
        .enumerate()
        .flat_map(|(at, one)| targets[at + 1..].iter().map(move |other| (one, other)));
    pairs.find(|(one, other)| one.runs_on(other))
}

pub fn is_bundle(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC) || bytes.starts_with(COMPRESSED_MAGIC)
}

/// The bundles in a program, a library or a host's object.
pub fn in_host_file(bytes: &[u8]) -> Option<&[u8]> {
    object::File::parse(bytes).ok()?.section_by_name(".hip_fatbin")?.data().ok()
}

/// The processors that bundles, one after another, have code for.
pub fn processors(mut bundles: &[u8]) -> BTreeSet<String> {
    let mut ids = Vec::new();
    for _ in 0..MAX_BUNDLES {
        let Some((content, length)) = unpack(bundles, ALIGNMENT as u64) else { break };
        ids.extend(entries(&content).into_iter().flatten().map(|entry| entry.id));
        bundles = after(bundles, length);
    }
    let processor = |id: &String| Some(id.split_once("--")?.1.split(':').next()?.to_owned());
    ids.iter().filter(|id| id.starts_with("hip")).filter_map(processor).collect()
}

/// Visits each entry of bundles that follow one another. `None` if one is damaged or too large.
pub fn each_entry(mut bundles: &[u8], mut visit: impl FnMut(&[u8])) -> Option<()> {
    while !bundles.is_empty() {
        let (content, length) = unpack(bundles, MAX_UNPACKED)?;
        for entry in entries(&content)? {
            visit(content.get(entry.place)?);
        }
        bundles = after(bundles, length);
    }
    Some(())
}

/// Also skips the padding.
fn after(bundles: &[u8], length: usize) -> &[u8] {
    let rest = bundles.get(length..).unwrap_or_default();
    &rest[rest.iter().position(|byte| *byte != 0).unwrap_or(rest.len())..]
}

fn number<const N: usize>(bytes: &mut &[u8]) -> Option<usize> {
    let (value, rest) = bytes.split_first_chunk::<N>()?;
    *bytes = rest;
    Some(value.iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}

struct Entry {
    id: String,
    place: Range<usize>,
}

fn entries(bundle: &[u8]) -> Option<Vec<Entry>> {
    let mut rest = bundle.strip_prefix(MAGIC)?;
    let count = number::<8>(&mut rest)?;
    let entry = |_| {
        let start = number::<8>(&mut rest)?;
        let place = start..start.checked_add(number::<8>(&mut rest)?)?;
        let length = number::<8>(&mut rest)?;
        Some(Entry { id: String::from_utf8_lossy(rest.split_off(..length)?).into(), place })
    };
    (0..count).map(entry).collect()
}

/// The first bundle, of which at most `limit` bytes are decompressed, and its length as it is stored.
fn unpack(bundles: &[u8], limit: u64) -> Option<(Cow<'_, [u8]>, usize)> {
    const ZLIB: usize = 0;
    let Some(mut rest) = bundles.strip_prefix(COMPRESSED_MAGIC) else {
        let end = entries(bundles)?.iter().map(|entry| entry.place.end).max()?;
        return Some((bundles.into(), end.max(MAGIC.len())));
    };
    let (version, method) = (number::<2>(&mut rest)?, number::<2>(&mut rest)?);
    // The size of the content and its hash follow. Version 1 does not give its own length.
    let (length, skipped) = match version {
        1 => (0, 12),
        2 => (number::<4>(&mut rest)?, 12),
        3 => (number::<8>(&mut rest)?, 16),
        _ => return None,
    };
    rest = rest.get(skipped..)?;
    let decoder: Box<dyn Read> = match method {
        ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(&mut rest)),
        _ => Box::new(zstd::Decoder::with_buffer(&mut rest).ok()?.single_frame()),
    };
    let mut content = Vec::new();
    decoder.take(limit).read_to_end(&mut content).ok()?;
    Some((content.into(), length.max(bundles.len() - rest.len())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_bundle_hides_only_itself(noise: Vec<u8>, cut in 0..200_usize) {
            let target = "gfx90a:xnack-".parse().unwrap();
            let whole = bundle(&[(&target, b"code")]);
            let section = [&whole[..], &[0; 9], &whole[..cut], &noise].concat();
            prop_assert!(processors(&section).contains("gfx90a"));
            let mut seen = Vec::new();
            let is_whole = each_entry(&section, |entry| seen.push(entry.to_vec())).is_some();
            prop_assert_eq!(&seen[1], b"code");
            prop_assert!(!is_whole || cut == 0);
        }
    }
}
