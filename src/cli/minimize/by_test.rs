//! `minimize --test`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;

use super::Minimize;
use crate::build::{Source, SourceKind};
use crate::cli::common::Common;
use crate::cli::compile_flags::current_dir;
use crate::cli::failure::Failure;
use crate::cli::print;
use crate::job::Product;
use crate::minimize::Progress;
use crate::minimize::inputs::CrashScript;
use crate::minimize::interestingness::{Reduction, Test};
use crate::recipe::Pipeline;
use crate::util::write::{prepare_dir, write_output};
use crate::util::{CancelToken, Text};

pub struct Reduced {
    source: PathBuf,
    file: PathBuf,
    reduction: Reduction,
}

impl Minimize {
    pub(super) fn reduce_by_test(
        &self,
        common: &Common,
        subject: &Path,
        command: &str,
        stop: &CancelToken,
        report: &(dyn Fn(Progress) + Sync),
    ) -> Result<Reduced, Failure> {
        let (source, bytes, has_front_end) = self.text(common, subject)?;
        if bytes.contains(&0) {
            return Err(Failure::usage("--test needs source text, and this is a binary file"));
        }
        let name = Path::new(source.file_name().unwrap_or("source".as_ref()));
        let file = Path::new("reduced").with_extension(name.extension().unwrap_or_default());
        prepare_dir(&self.out)?;
        let test =
            Test { command, name, limits: common.limits(), threads: self.threads(), stop, report };
        let reduction = test.reduce(&bytes, has_front_end)?;
        write_output(&self.out.join(&file), &reduction.bytes)?;
        Ok(Reduced { source, file, reduction })
    }

    fn text(&self, common: &Common, subject: &Path) -> Result<(PathBuf, Vec<u8>, bool), Failure> {
        if let Some(id) = self.id() {
            let store = common.open_store()?;
            let job = store.joined(&store.find(id)?.record)?.job;
            let source = job.source().ok_or(Failure::usage("that job has no source"))?;
            return Ok((
                source.name.as_path().into(),
                store.blob(source.content)?,
                Pipeline::of(&job).language().is_some(),
            ));
        }
        let script =
            CrashScript::find(subject)?.filter(|script| script == subject || subject.is_dir());
        let path = script
            .as_deref()
            .map(CrashScript::read)
            .transpose()?
            .map_or(subject.into(), |it| it.source);
        // No comgr is needed here, and of all the flags only `-x` is used.
        let ask = |words: &[Text]| Ok(vec![0; words.len()]);
        let options = common.compile_options(false);
        let (settings, _) =
            self.compile.settings_in(current_dir()?, Product::CodeObject, options, &ask)?;
        let named = settings.flags.language;
        let source = Source::read(
            &path,
            named.or(SourceKind::of_extension(&path)).or(Some(SourceKind::Hip)),
        )?;
        Ok((
            path,
            source.bytes.to_vec(),
            matches!(source.kind, SourceKind::Hip | SourceKind::OpenCl),
        ))
    }
}

impl Reduced {
    pub fn print(&self, common: &Common, out: &Path, time: Duration) {
        let Reduction { tokens, original_tokens, is_finished, tests, .. } = self.reduction;
        let (source, seconds) = (Text::from(&self.source), time.as_secs_f64());
        if common.json {
            return print::json([json!({
                "id": null, "source": source.lossy(), "tokens": tokens, "original_tokens": original_tokens, "reduced": true,
                "finished": is_finished, "tests": tests, "seconds": seconds, "out": Text::from(out).lossy(),
                "files": [Text::from(&self.file).lossy()], "pass": null, "function": null, "workarounds": [],
            })]);
        }
        print::line(format!(
            "{source}: {original_tokens} tokens reduced to {tokens} ({tests} tests, {seconds:.1} s)"
        ));
        if !is_finished {
            print::line("  stopped early; minimize the reduced file to go on");
        }
        print::line(format!("  result: {}", Text::from(out.join(&self.file))));
    }
}
