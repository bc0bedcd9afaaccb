//! Names the output files, and checks that they are writable.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::Error;
use crate::clang::offload_bundle::conflict;
use crate::job::{Product, Target};
use crate::util::Text;
use crate::util::file_system::identity;
use crate::util::write::{Unwritable, dir_of, prepare_dir, write_output};

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Stdout,
    File(PathBuf),
}

/// A source, and what to make of it.
pub struct Unit<'a> {
    pub path: &'a Path,
    /// It decides the shard.
    pub content: &'a [u8],
    pub targets: &'a [Target],
    pub product: Product,
}

#[derive(Clone, Copy, Default)]
pub struct Layout {
    /// Whether an output holds all the sources.
    pub links: bool,
    /// Whether an output holds all the targets.
    pub bundles: bool,
    /// Whether the other files that options ask for are written.
    pub has_side_outputs: bool,
    /// Whether `-o` names a file unless it is plainly a directory, as it does for a compiler.
    pub expects_file: bool,
}

pub struct Output<'a> {
    /// Indices into the units.
    pub units: Range<usize>,
    pub targets: &'a [Target],
    pub destination: Destination,
}

const BUNDLE_EXTENSION: &str = "hipfb";

/// Ordered by source. Writability is checked now so that a long compile is not wasted.
pub fn outputs<'a>(
    named: Option<&Path>,
    units: &[Unit<'a>],
    layout: Layout,
) -> Result<Vec<Output<'a>>, Error> {
    let sources = Vec::from_iter(units.iter().map(|unit| unit.path));
    let together = if layout.links { units.len().max(1) } else { 1 };
    let firsts = Vec::from_iter(sources.iter().copied().step_by(together));
    let (mut contents, mut names) = (Vec::new(), Vec::new());
    for (first, base) in (0..).step_by(together).zip(base_names(&firsts)) {
        let Unit { targets, product, .. } = units[first];
        if let Some((one, other)) = conflict(targets).filter(|_| layout.bundles) {
            return Err(Error::ConflictingTargets(one.clone(), other.clone()));
        }
        for held in targets.chunks(if layout.bundles { targets.len() } else { 1 }) {
            let mut name = base.clone();
            if held.len() < targets.len() {
                name.push(format!(".{}", file_name_of(&held[0])));
            }
            name.push(format!(
                ".{}",
                if layout.bundles { BUNDLE_EXTENSION } else { product.extension() }
            ));
            names.push(name);
            contents.push((first..first + together, held));
        }
    }
    let output = |((units, targets), destination)| Output { units, targets, destination };
    Ok(contents
        .into_iter()
        .zip(destinations(named, &sources, &names, layout)?)
        .map(output)
        .collect())
}

/// A colon in a file name trips up make and scp.
pub fn file_name_of(target: &Target) -> String {
    target.to_string().replace(':', "_")
}

pub fn is_dir(path: &Path) -> bool {
    path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

fn destinations(
    named: Option<&Path>,
    sources: &[&Path],
    names: &[OsString],
    layout: Layout,
) -> Result<Vec<Destination>, Error> {
    let count = names.len();
    let in_dir = |dir: &Path| -> Vec<PathBuf> { names.iter().map(|name| dir.join(name)).collect() };
    let files = match named {
        None => in_dir(Path::new("")),
        Some(path) if is_stdout(path) && count == 1 => return Ok(vec![Destination::Stdout]),
        Some(file) if !is_dir(file) && count == 1 => vec![file.into()],
        Some(file)
            if !is_dir(file)
                && (is_stdout(file)
                    || file.exists()
                    || has_extension(file)
                    || layout.expects_file) =>
        {
            return Err(Error::OneFileForSeveral { path: file.into(), count });
        }
        Some(dir) => {
            prepare_dir(dir)?;
            in_dir(dir)
        }
    };
    let inputs: HashSet<_> = sources.iter().filter_map(|source| identity(source)).collect();
    for file in &files {
        if identity(file).is_some_and(|output| inputs.contains(&output)) {
            return Err(Error::OutputIsInput { path: file.into(), option: "-o" });
        }
        check_writable(file).map_err(|source| Unwritable { path: file.into(), source })?;
    }
    Ok(files.into_iter().map(Destination::File).collect())
}

fn is_stdout(path: &Path) -> bool {
    ["-", "/dev/stdout"].map(Path::new).contains(&path)
}

/// A number, as in `out-6.4`, is none.
fn has_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| it.as_encoded_bytes().first().is_some_and(u8::is_ascii_alphabetic))
}

fn check_writable(file: &Path) -> io::Result<()> {
    match fs::metadata(file) {
        Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(found) if !found.is_file() => Ok(access(file, Access::WRITE_OK)?),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(access(dir_of(file), Access::WRITE_OK)?),
    }
}

/// Sources with one stem are told apart by their directory and extension, and failing that by a
/// number.
fn base_names(sources: &[&Path]) -> Vec<OsString> {
    let stem = |source: &Path| source.file_stem().unwrap_or_default().to_owned();
    let mut sharers = HashMap::new();
    sources.iter().for_each(|source| *sharers.entry(stem(source)).or_insert(0) += 1);
    let (mut taken, mut last_numbers) = (HashSet::new(), HashMap::new());
    let mut names = Vec::new();
    for source in sources {
        let mut base = stem(source);
        if sharers[&base] > 1 {
            let parts = [dir_of(source).file_name(), source.file_name()];
            base = parts.into_iter().flatten().collect::<Vec<_>>().join("-".as_ref());
        }
        let number = last_numbers.entry(base.clone()).or_insert(1);
        let mut name = base.clone();
        while !taken.insert(name.clone()) {
            *number += 1;
            name = [&*base, number.to_string().as_ref()].join("-".as_ref());
        }
        names.push(name);
    }
    names
}

impl Destination {
    pub fn write(&self, bytes: &[u8]) -> Result<(), Error> {
        match self {
            Self::File(path) => Ok(write_output(path, bytes)?),
            Self::Stdout => match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())
            {
                Err(source) if source.kind() != io::ErrorKind::BrokenPipe => {
                    Err(Unwritable { path: self.name(), source }.into())
                }
                _ => Ok(()),
            },
        }
    }

    pub fn name(&self) -> Text {
        match self {
            Self::Stdout => "-".into(),
            Self::File(path) => path.as_path().into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn names(sources: &[&str], targets: &[&str]) -> Vec<OsString> {
        let targets: Vec<Target> = targets.iter().map(|target| target.parse().unwrap()).collect();
        let unit = |path| Unit {
            path: Path::new(path),
            content: &[],
            targets: &targets,
            product: Product::CodeObject,
        };
        let outputs =
            outputs(None, &Vec::from_iter(sources.iter().map(unit)), Layout::default()).unwrap();
        outputs.iter().map(|output| output.destination.name().as_path().into()).collect()
    }

    #[test]
    fn a_name_says_only_what_tells_outputs_apart() {
        assert_eq!(names(&["src/k.hip"], &["gfx90a"]), ["k.hsaco"]);
        assert_eq!(
            names(&["k.cl"], &["gfx906", "gfx90a:xnack-"]),
            ["k.gfx906.hsaco", "k.gfx90a_xnack-.hsaco"]
        );
        assert_eq!(
            names(&["a/k.hip", "k.cl", "m.s"], &["gfx90a"]),
            ["a-k.hip.hsaco", "k.cl.hsaco", "m.hsaco"]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_two_outputs_share_a_name(sources in prop::collection::vec("([ab]/){0,2}(a-)?k(\\.cl)?(-2)?\\.(cl|s)", 1..8)) {
            let sources: Vec<&str> = sources.iter().map(String::as_str).collect();
            let names = names(&sources, &["gfx906", "gfx90a"]);
            prop_assert_eq!(names.iter().collect::<HashSet<_>>().len(), 2 * sources.len());
        }
    }
}
