//! The machine's GPUs, as the kernel driver's topology lists them.

use std::fs;
use std::path::Path;

use super::layout::{entries_named, version_numbers};
use crate::job::Target;

const TOPOLOGIES: [&str; 2] =
    ["/sys/class/kfd/kfd/topology", "/sys/devices/virtual/kfd/kfd/topology"];

/// Each kind of GPU once, as the runtime will see it.
pub fn installed() -> Vec<Target> {
    let topology = TOPOLOGIES.map(Path::new).into_iter().find(|topology| topology.is_dir());
    let override_version = std::env::var("HSA_OVERRIDE_GFX_VERSION").ok();
    topology.map(|topology| listed_in(topology, override_version.as_deref())).unwrap_or_default()
}

fn listed_in(topology: &Path, override_version: Option<&str>) -> Vec<Target> {
    let gpu = |node: &Path| {
        // A node that a container hides cannot be read, and a CPU's version is 0.
        let properties = fs::read_to_string(node.join("properties")).ok()?;
        let version =
            properties.lines().find_map(|line| line.strip_prefix("gfx_target_version "))?;
        let version = version.trim().parse::<u64>().ok().filter(|version| *version > 0)?;
        let (major, minor, stepping) = match override_version.map(version_numbers).as_deref() {
            Some(&[major, minor, stepping]) => (major, minor, stepping),
            _ => (version / 10_000, version / 100 % 100, version % 100),
        };
        format!("gfx{major}{minor:x}{stepping:x}").parse().ok()
    };
    let mut gpus: Vec<Target> =
        entries_named(&topology.join("nodes"), "").iter().filter_map(|node| gpu(node)).collect();
    gpus.sort();
    gpus.dedup();
    gpus
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(versions: &[&str], override_version: Option<&str>) -> Vec<String> {
        let topology = tempfile::tempdir().unwrap();
        for (index, version) in versions.iter().enumerate() {
            let node = topology.path().join(format!("nodes/{index}"));
            fs::create_dir_all(&node).unwrap();
            fs::write(
                node.join("properties"),
                format!("simd_count 4\ngfx_target_version {version}\n"),
            )
            .unwrap();
        }
        listed_in(topology.path(), override_version).iter().map(Target::to_string).collect()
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
