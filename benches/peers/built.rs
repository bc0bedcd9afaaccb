//! `compare` on kernels that are built already, against LLVM's tool only printing their metadata.

use md5::{Digest, Md5};

use crate::support::spills::PRESSURE;
use crate::support::{Comgr, PROGRAM, Project, Ran, installed_program};
use crate::{compare, seconds};

/// Each has two kernels, of which one begins to spill.
const OBJECTS: usize = 5_000;
const SUMMARY: &str = "10000 kernels: 5000 worse, 5000 same.";
const PEAK: &str = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10, end='', file=sys.stderr)";

pub fn ten_thousand_kernels() -> Option<()> {
    let project = Project::with(Comgr::V2_8)?;
    installed_program("llvm-readelf-15")?;
    project.write("k.hip", PRESSURE);
    for (side, values) in [("old", 4), ("new", 200)] {
        let object = project.built(&format!("k.hip -DN={values}"), false);
        let encoder = bzip2::read::BzEncoder::new(&object[..], bzip2::Compression::best());
        let blob = std::io::Read::bytes(std::io::BufReader::new(encoder));
        let blob = Vec::from_iter(blob.map(Result::unwrap));
        let mut cache = rusqlite::Connection::open(project.path(format!("{side}.ukdb"))).unwrap();
        let rows = cache.transaction().unwrap();
        let columns = "kernel_name, kernel_args, kernel_blob, kernel_hash, uncompressed_size";
        rows.execute_batch(&format!("CREATE TABLE kern_db ({columns})")).unwrap();
        for number in 0..OBJECTS {
            project.write(format!("{side}/{number}.hsaco"), &object);
            let hash = hex::encode(Md5::digest(&object));
            let row = (format!("-DK={number} -mcpu=gfx90a"), &blob, hash, object.len() as i64);
            rows.execute("INSERT INTO kern_db VALUES ('k.cpp.o', ?, ?, ?, ?)", row).unwrap();
        }
        rows.commit().unwrap();
    }
    let peer = ["sh", "-c", "llvm-readelf-15 --notes old/* new/* >/dev/null"];
    for (what, [old, new]) in [("files", ["old", "new"]), ("caches", ["old.ukdb", "new.ukdb"])] {
        let mut measured = project.program(&["python3", "-c", PEAK, PROGRAM, "compare", old, new]);
        let peak = Ran::of(&mut measured).exits(0).prints(SUMMARY).stderr;
        compare(
            &format!("10,000 kernels in {what}, {peak} MB"),
            "llvm-readelf on the files",
            5,
            |_| {
                (
                    seconds(&mut project.command(&["compare", old, new])),
                    seconds(&mut project.program(&peer)),
                )
            },
        );
    }
    Some(())
}
