//! The machine's GPUs, as the kernel driver's topology lists them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::layout::entries_named;
use crate::job::Target;
use crate::util::version_numbers;

const TOPOLOGIES: [&str; 2] =
    ["/sys/class/kfd/kfd/topology", "/sys/devices/virtual/kfd/kfd/topology"];
pub const OVERRIDE_VARIABLE: &str = "HSA_OVERRIDE_GFX_VERSION";

/// The processor that the runtime will report for every GPU.
pub fn overriding() -> Option<Target> {
    with_version(&version_numbers(&std::env::var(OVERRIDE_VARIABLE).ok()?))
}

fn with_version(version: &[u64]) -> Option<Target> {
    let [major, minor, stepping] = version else { return None };
    format!("gfx{major}{minor:x}{stepping:x}").parse().ok()
}

/// `[10, 3, 0]` for `gfx1030`.
pub fn version_of(processor: &str) -> Option<[u32; 3]> {
    let model = processor.strip_prefix("gfx").filter(|it| !it.contains('-'))?;
    let (major, rest) = model.split_at_checked(model.len().checked_sub(2)?)?;
    let number = u32::from_str_radix(rest, 16).ok()?;
    Some([major.parse().ok()?, number >> 4, number & 15])
}

/// Each kind of GPU once, as the runtime will see it.
pub fn installed() -> Vec<Target> {
    kinds(on_this_machine())
}

/// The counts that HIP reports for this machine's GPUs with this processor.
pub fn compute_units(processor: &str) -> BTreeSet<u32> {
    on_this_machine()
        .into_iter()
        .filter(|(gpu, _)| gpu.processor == processor)
        .filter_map(|(_, cus)| cus)
        .collect()
}

fn kinds(gpus: Vec<(Target, Option<u32>)>) -> Vec<Target> {
    BTreeSet::from_iter(gpus.into_iter().map(|(gpu, _)| gpu)).into_iter().collect()
}

pub fn topology() -> Option<PathBuf> {
    TOPOLOGIES.map(PathBuf::from).into_iter().find(|topology| topology.is_dir())
}

fn on_this_machine() -> Vec<(Target, Option<u32>)> {
    topology().map(|topology| listed_in(&topology)).unwrap_or_default()
}

/// Each GPU with its count of compute units.
pub fn listed_in(topology: &Path) -> Vec<(Target, Option<u32>)> {
    listed_as(topology, std::env::var(OVERRIDE_VARIABLE).ok().as_deref())
}

/// From the text of a node's `properties`.
pub fn property(properties: &str, name: &str) -> Option<u64> {
    properties
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?
        .trim()
        .parse()
        .ok()
}

pub fn listed_as(topology: &Path, override_version: Option<&str>) -> Vec<(Target, Option<u32>)> {
    let gpu = |node: &Path| {
        // A node that a container hides cannot be read, and a CPU's version is 0.
        let properties = fs::read_to_string(node.join("properties")).ok()?;
        let number = |name| property(&properties, name).filter(|value| *value > 0);
        let version = number("gfx_target_version")?;
        let overridden = override_version.and_then(|it| with_version(&version_numbers(it)));
        let target = overridden
            .or_else(|| with_version(&[version / 10_000, version / 100 % 100, version % 100]))?;
        let pairing = u64::from(target.cus_per_multiprocessor());
        let cus = number("simd_count")
            .zip(number("simd_per_cu"))
            .map(|(all, each)| (all / each / pairing) as u32);
        Some((target, cus))
    };
    entries_named(&topology.join("nodes"), "").iter().filter_map(|node| gpu(node)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(versions: &[&str], override_version: Option<&str>) -> Vec<String> {
        kinds(listed(versions, override_version)).iter().map(Target::to_string).collect()
    }

    fn listed(versions: &[&str], override_version: Option<&str>) -> Vec<(Target, Option<u32>)> {
        let topology = tempfile::tempdir().unwrap();
        for (index, version) in versions.iter().enumerate() {
            let node = topology.path().join(format!("nodes/{index}"));
            fs::create_dir_all(&node).unwrap();
            fs::write(
                node.join("properties"),
                format!("simd_count 416\nsimd_per_cu 4\ngfx_target_version {version}\n"),
            )
            .unwrap();
        }
        listed_as(topology.path(), override_version)
    }

    #[test]
    fn compute_units_are_counted_as_hip_counts_them() {
        assert_eq!(listed(&["90010"], None)[0].1, Some(104));
        assert_eq!(listed(&["100300"], None)[0].1, Some(52));
    }

    #[test]
    fn each_kind_of_gpu_is_listed_once() {
        assert_eq!(names(&["0", "90010", "110000", "90010", "junk"], None), ["gfx1100", "gfx90a"]);
    }

    #[test]
    fn the_runtimes_override_renames_gpus_but_makes_none() {
        assert_eq!(names(&["0", "100301"], Some("10.3.0")), ["gfx1030"]);
        assert!(names(&["0"], Some("10.3.0")).is_empty());
    }
}
