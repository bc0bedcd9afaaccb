//! The kernel, the GPUs' topology, the temporary directory and MIOpen's caches.

use std::fs;
use std::io::Write;
use std::path::Path;

use super::{Fact, Warning};
use crate::job::{Size, Target};
use crate::miopen::{Audit, cache_files};
use crate::toolchain::{entries_named, gpus, path_variable};
use crate::util::Text;
use crate::util::file_system::shared_kind;

/// The files that the runtime and the profiler read for every node, and for GPU nodes.
const NODE_FILES: [&str; 3] = ["properties", "gpu_id", "name"];
const NODE_PROPERTIES: [&str; 2] = ["cpu_cores_count", "simd_count"];
const GPU_PROPERTIES: [&str; 5] =
    ["gfx_target_version", "simd_per_cu", "wave_front_size", "array_count", "drm_render_minor"];
const LEAST_TEMPORARY_SPACE: Size = Size(256 << 20);

pub fn kernel() -> Fact {
    Fact::Kernel { release: rustix::system::uname().release().to_string_lossy().into_owned() }
}

pub fn gpus(topology: Option<&Path>) -> (Vec<(Target, Option<u32>)>, Vec<Warning>) {
    let Some(topology) = topology else { return Default::default() };
    let warn = |node: &Path| {
        let remedy = "reload the amdgpu driver or reboot, and look for hardware faults in dmesg; in a container, pass in all of /dev/dri";
        Some(Warning::new(
            "topology",
            format!("the topology's node {} {}", Text::from(node), defect(node)?),
            remedy,
        ))
    };
    let nodes = entries_named(&topology.join("nodes"), "");
    (
        gpus::listed_in(topology).into_iter().rev().collect(),
        nodes.iter().rev().filter_map(|node| warn(node)).collect(),
    )
}

fn defect(node: &Path) -> Option<String> {
    let unreadable = |name: &&str| {
        fs::read(node.join(name)).err().map(|error| format!("has no readable `{name}`: {error}"))
    };
    NODE_FILES.iter().find_map(unreadable).or_else(|| {
        let properties = fs::read_to_string(node.join("properties")).unwrap_or_default();
        let is_gpu = gpus::property(&properties, "simd_count").is_some_and(|count| count > 0);
        let needed = NODE_PROPERTIES.iter().chain(GPU_PROPERTIES.iter().filter(|_| is_gpu));
        let missing: Vec<&str> =
            needed.copied().filter(|name| gpus::property(&properties, name).is_none()).collect();
        (!missing.is_empty()).then(|| format!("is incomplete: it lacks {}", missing.join(", ")))
    })
}

/// comgr writes every compile's files there.
pub fn temporary_dir() -> Option<Warning> {
    let dir = path_variable("TMPDIR").unwrap_or("/tmp".into());
    let free = tempfile::tempfile_in(&dir).and_then(|mut file| {
        file.write_all(&[0; 4096])?;
        rustix::fs::fstatvfs(&file)
            .map(|found| Size(found.f_bavail * found.f_frsize))
            .map_err(Into::into)
    });
    let defect = match free {
        Ok(free) if free >= LEAST_TEMPORARY_SPACE => return None,
        Ok(free) => format!("has only {free} free"),
        Err(error) => format!("cannot be written: {}", error.kind()),
    };
    let problem = format!("the temporary directory {} {defect}", Text::from(dir));
    Some(Warning::new("temporary-folder", problem, "set TMPDIR to a local directory with room"))
}

pub fn miopen_caches() -> Vec<Warning> {
    let dir = path_variable("MIOPEN_CUSTOM_CACHE_DIR")
        .or_else(|| Some(path_variable("HOME")?.join(".cache/miopen")));
    let Some(dir) = dir.filter(|dir| dir.is_dir()) else { return Vec::new() };
    let shared = shared_kind(&dir).map(|kind| {
        let problem = format!("MIOpen's cache {} is on {kind}, where jobs on several hosts corrupt it", Text::from(&*dir));
        let remedy = "set MIOPEN_CUSTOM_CACHE_DIR and MIOPEN_USER_DB_PATH to a local directory, and share a `prewarm --system` cache instead";
        Warning::new("miopen-cache-shared", problem, remedy)
    });
    let files = cache_files(&dir).unwrap_or_default();
    let damaged = files
        .iter()
        .filter(|file| !Audit::of(file).is_ok_and(|audit| audit.is_sound()))
        .map(|file| {
            let file = Text::from(&**file);
            let remedy = format!("comgr-sandbox prewarm --check --repair {}", file.shell_word());
            Warning::new(
                "miopen-cache-corrupt",
                format!("MIOpen's cache {file} is corrupt, and will fail calls"),
                remedy,
            )
        });
    shared.into_iter().chain(damaged).collect()
}
