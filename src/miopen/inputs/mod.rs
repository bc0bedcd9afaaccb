//! Reads captures, logs, caches, manifests and driver lines, which are told apart by their content.

mod log;
mod manifest;

use std::fs::File;
use std::io;
use std::path::Path;

pub use manifest::manifest_line;

use super::kern_db::{self, Row, SQLITE_MAGIC};
use super::{Capture, Consumer, DriverLines, Error, Gpu, Key, SeenGpus, Worklist};
use crate::clang::ObjectTarget;
use crate::util::Text;
use crate::util::lines::{Line, Stream, name_of};

/// This many objects are enough to infer the features of a cache's GPU.
const SAMPLED_OBJECTS: u32 = 64;
/// The last two are easily mistaken for a capture.
const OWN_FORMATS: [&str; 3] =
    [super::capture::FORMAT.magic, "comgr-sandbox recording ", "comgr-sandbox bundle "];

/// Information from an input other than its keys.
#[derive(Default)]
pub struct InputInfo {
    /// The builds of MIOpen that wrote a log.
    pub writers: Vec<Consumer>,
    pub warnings: Vec<String>,
    pub unstable_warning: Option<String>,
    pub capture: Option<Capture>,
    pub driver_lines: DriverLines,
    pub has_keys: bool,
}

struct Reader<'a> {
    path: Text,
    worklist: &'a Worklist,
    seen_gpus: &'a mut SeenGpus,
    remarks: InputInfo,
    keys: u64,
    generated: u64,
    unstable: u64,
}

/// `-` is stdin.
pub fn read_input(
    path: &Path,
    worklist: &Worklist,
    seen_gpus: &mut SeenGpus,
) -> Result<InputInfo, Error> {
    let name = name_of(path);
    let unreadable = |source| Error::Unreadable { path: name.clone(), source };
    let mut stream = Stream::open(path).map_err(unreadable)?;
    let mut reader = Reader {
        path: name.clone(),
        worklist,
        seen_gpus,
        remarks: InputInfo::default(),
        keys: 0,
        generated: 0,
        unstable: 0,
    };
    if stream.head.is_empty() {
        return Err(Error::bad_input(name, format!("is empty; {}", log::ADVICE)));
    } else if OWN_FORMATS.iter().any(|start| stream.head.starts_with(start.as_bytes())) {
        reader.remarks.capture = Some(Capture::read(stream.bytes, name.clone())?);
    } else if !stream.head.starts_with(SQLITE_MAGIC) {
        if manifest::begins(&stream.head) { reader.manifest(stream) } else { reader.log(stream) }?;
    } else if !stream.is_compressed && path != Path::new("-") && path.is_file() {
        reader.cache(path)?;
    } else {
        let scratch = crate::sandbox::Scratch::create().map_err(crate::engine::Error::from)?;
        let copy = scratch.path().join("cache");
        File::create(&copy)
            .and_then(|mut file| io::copy(&mut stream.bytes, &mut file))
            .map_err(unreadable)?;
        reader.cache(&copy)?;
    }
    if reader.generated > 0 {
        reader.warn("leaving out the kernels whose source MIOpen makes at run time");
    }
    let unstable_warning = (reader.unstable > 0).then(|| {
        format!(
            "{name}: its batch-norm keys hold an uninitialised number (MIO_BN_N_ELEMENTS) that changes from run to \
             run, so those will miss and MIOpen will compile them again; releases after ROCm 7.2 fix that"
        )
    });
    Ok(InputInfo { has_keys: reader.keys > 0, unstable_warning, ..reader.remarks })
}

impl Reader<'_> {
    fn warn(&mut self, text: impl std::fmt::Display) {
        self.remarks.warnings.push(format!("{}: {text}", self.path));
    }

    fn bad(&self, defect: impl ToString) -> Error {
        Error::bad_input(self.path.clone(), defect)
    }

    /// Returns whether the key is whole.
    fn take(&mut self, key: &Key) -> Result<bool, Error> {
        match key.target() {
            _ if key.is_generated() => self.generated += 1,
            Some(target) => {
                self.worklist.add(&target.processor, key)?;
                self.keys += 1;
                self.unstable += u64::from(key.is_unstable());
            }
            None => return Ok(false),
        }
        Ok(true)
    }

    fn cache(&mut self, file: &Path) -> Result<(), Error> {
        let cache = kern_db::open_to_read(file)
            .map_err(|error| self.bad(format!("is not a MIOpen kernel cache: {error}")))?;
        let name = self.path.as_path().file_name().unwrap_or_default().to_string_lossy();
        let named = Gpu::from_file_name(&name);
        if let Some(gpu) = &named {
            self.seen_gpus.add(gpu.target.clone(), gpu.cus.clone());
        }
        let mut samples = 0;
        let mut targetless = 0;
        let read = kern_db::each_row(&cache, |row| {
            // OpenCL's objects leave SRAM ECC open.
            if samples < SAMPLED_OBJECTS && (samples == 0 || !row.key.name.ends_with(".cl.o")) {
                samples += 1;
                self.note_target_of(&row, named.as_ref());
            }
            self.take(&row.key)
                .map(|is_whole| targetless += u32::from(!is_whole))
                .map_err(Box::new)
                .map_err(Stop::Ours)
        });
        match read {
            Err(Stop::Ours(error)) => return Err(*error),
            Err(Stop::Damage(error)) => self.warn(format!("only its start can be read: {error}")),
            Ok(()) => {}
        }
        if targetless > 0 {
            self.warn(format!("leaving out the keys that name no target ({targetless})"));
        }
        if self.keys == 0 { Err(self.bad("holds no kernel that can be built")) } else { Ok(()) }
    }

    fn note_target_of(&mut self, row: &Row, named: Option<&Gpu>) {
        if let Ok(ObjectTarget::Known(built)) = row.object().map(|object| ObjectTarget::of(&object))
            && row.key.target().is_some_and(|target| target.processor == built.processor)
            && named.is_none_or(|gpu| built.runs_on(&gpu.running_target()))
        {
            let xnack = built.xnack.or(named.and_then(|gpu| gpu.target.xnack));
            self.seen_gpus.add(crate::job::Target { xnack, ..built }, None);
        }
    }

    /// A truncated compressed stream still yields the lines before the break.
    fn each_line(
        &mut self,
        mut stream: Stream,
        mut visit: impl FnMut(&mut Self, Line) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut buffer = Vec::new();
        loop {
            match stream.next_line(&mut buffer) {
                Ok(Some(line)) => visit(self, line)?,
                Ok(None) => break,
                Err(error) if stream.is_compressed => {
                    self.warn(format!("it breaks off at line {}: {error}", stream.number));
                    break;
                }
                Err(source) => return Err(Error::Unreadable { path: self.path.clone(), source }),
            }
        }
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error(transparent)]
    Damage(#[from] rusqlite::Error),
    #[error(transparent)]
    Ours(Box<Error>),
}
