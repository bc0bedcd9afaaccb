//! Our own parsers, as functions of any bytes, for `scripts/fuzz`. This is no stable interface.

use std::io::Write;
use std::path::Path;

use crate::build::parse_compile_commands;
use crate::clang::{ObjectTarget, bitcode, code_object, log, offload_bundle, pch, scan};
use crate::job::{Record, Target, normalize};
use crate::minimize::inputs::CrashScript;
use crate::miopen::{GpuChoice, Inputs};
use crate::remote::Location;
use crate::store::FindResults;
use crate::store::bundle::{self, Defect, Entry};
use crate::util::lines::Stream;
use crate::{doctor, recording, triage};

/// Checking an edit copies the whole input.
const MAX_EDITS: usize = 2_000;

/// Runs the parsers of this name, none of which may panic, hang or take much memory.
pub fn parse(name: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    match name {
        "triage" => in_file(bytes, |path| {
            _ = (Stream::open(path).and_then(triage::read), doctor::read_facts(path))
        }),
        "keys" => in_file(bytes, |path| {
            let _ = Inputs::read(&[path.into()], &drop)
                .and_then(|it| it.into_keys(&GpuChoice::default(), &drop));
        }),
        "stored" => {
            let check =
                |entry| Ok::<_, Defect>(_ = matches!(entry, Entry::Blob(blob) if blob.is_sound()));
            let _ =
                (bundle::read(bytes, check), Record::from_outside(bytes).map(|record| record.id()));
            let _ = (FindResults::from_bytes(bytes), Location::parse(text.as_ref().as_ref()));
            in_file(bytes, |path| {
                _ = recording::Recording::open(path).map(|it| recording::chains(&it).len())
            });
        }
        "source" => {
            let _ = (scan::included_name(&scan::without_comments(bytes)), text.parse::<Target>());
            let _ = (CrashScript::parse(&text), parse_compile_commands(bytes));
            reduce::passes::check_edits(&text, MAX_EDITS);
        }
        "output" => {
            let _ = (
                log::commands(bytes),
                log::diagnostics(bytes),
                log::without_temporary_paths(bytes),
                normalize(&text),
            );
            let _ = (code_object::kernels(bytes), ObjectTarget::of(bytes), pch::clang_major(bytes));
            offload_bundle::processors(bytes);
            let _ = bitcode::trim(bytes, |name| name.len() % 2 == 0);
            crate::engine::prepare_header(&mut bytes.to_vec());
        }
        _ => panic!("no parser is named {name}"),
    }
}

fn in_file(bytes: &[u8], read: impl FnOnce(&Path)) {
    let mut file = tempfile::NamedTempFile::new().expect("the temporary directory is usable");
    file.write_all(bytes).expect("the temporary directory has room");
    read(file.path());
}
