//! Describes the GPUs as the kernel driver does in `/sys/class/kfd`.

use std::path::Path;
use std::{fs, io};

use super::Device;
use crate::toolchain::gpus::version_of;

/// Node 0 is the CPU.
pub fn write(dir: &Path, device: &Device, count: u32) -> io::Result<()> {
    let [major, minor, stepping] = version_of(&device.target.processor).unwrap_or_default();
    let (simds, wave) = if device.target.defaults_to_wave32() { (2, 32) } else { (4, 64) };
    let cus = device.target.cus_per_multiprocessor();
    let topology = dir.join("kfd/topology");
    for node in 0..=count {
        let of_gpu = |value: u32| if node == 0 { 0 } else { value };
        let properties = [
            ("cpu_cores_count", u32::from(node == 0)),
            ("simd_count", of_gpu(device.cus.get().saturating_mul(cus * simds))),
            ("simd_per_cu", of_gpu(simds)),
            ("wave_front_size", of_gpu(wave)),
            ("gfx_target_version", of_gpu(major * 10_000 + minor * 100 + stepping)),
            ("vendor_id", of_gpu(0x1002)),
            ("device_id", of_gpu(device.chip_id)),
            ("drm_render_minor", of_gpu(127 + node)),
        ];
        let own = topology.join(format!("nodes/{node}"));
        fs::create_dir_all(&own)?;
        fs::write(
            own.join("properties"),
            properties.map(|(name, it)| format!("{name} {it}\n")).concat(),
        )?;
        fs::write(own.join("gpu_id"), format!("{}\n", of_gpu(1000 + node)))?;
    }
    fs::write(topology.join("generation_id"), "1\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::Card;
    use crate::toolchain::gpus::listed_as;

    #[test]
    fn it_reads_back_as_the_card() {
        for (card, processor, cus) in [("MI250X", "gfx90a", 110), ("RX7900XTX", "gfx1100", 48)] {
            let dir = tempfile::tempdir().unwrap();
            write(dir.path(), &card.parse::<Card>().unwrap().device(), 2).unwrap();
            let gpu = (processor.parse().unwrap(), Some(cus));
            assert_eq!(listed_as(&dir.path().join("kfd/topology"), None), [gpu.clone(), gpu]);
        }
    }
}
