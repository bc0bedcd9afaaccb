//! `prewarm --check`: audit caches, and repair them.

use serde_json::json;

use super::{Prewarm, engine_for};
use crate::cli::common::Common;
use crate::cli::failure::{Exit, Failure};
use crate::cli::print;
use crate::miopen::{
    self, Audit, Consumer, KernelOutcome, KernelPlanner, SeenGpus, Worklist, cache_files,
};
use crate::util::Text;

impl Prewarm {
    pub(super) fn check(&self, common: &Common) -> Result<Exit, Failure> {
        let mut exit = Exit::Done;
        for input in &self.inputs {
            for file in cache_files(input)? {
                let checked = Audit::of(&file)
                    .map_err(Failure::from)
                    .and_then(|audit| self.conclude(common, &audit));
                exit = exit.max(checked.unwrap_or_else(Failure::report));
            }
        }
        Ok(exit)
    }

    fn conclude(&self, common: &Common, audit: &Audit) -> Result<Exit, Failure> {
        let file = Text::from(&*audit.file);
        let rows = audit
            .bad_rows
            .iter()
            .map(|(key, defect)| format!("{} with `{}`: {defect}", key.name, key.args));
        let problems: Vec<String> = audit
            .damage
            .iter()
            .map(|damage| format!("the file is damaged: {damage}"))
            .chain(rows)
            .collect();
        problems
            .iter()
            .for_each(|problem| print::error(format!("{file}: {}", Text::from(&**problem))));
        let repair = (self.repair && !audit.is_sound())
            .then(|| self.repair_cache(common, audit))
            .transpose()?;
        if common.json {
            let (rebuilt, backup) =
                repair.as_ref().map(|(rebuilt, backup)| (rebuilt, backup.lossy())).unzip();
            print::json([json!({
                "file": file.lossy(), "ok": audit.is_sound(), "rows": audit.rows, "problems": problems,
                "rebuilt": rebuilt, "backup": backup,
            })]);
        } else {
            let remedy = match &repair {
                Some((rebuilt, backup)) => {
                    format!(
                        "; rebuilt {rebuilt} and dropped {}; the old file is {backup}",
                        audit.bad_rows.len() - rebuilt
                    )
                }
                None if audit.is_sound() => String::new(),
                None => "; add --repair to mend it".into(),
            };
            let (rows, found) = (
                print::counted(audit.rows, "kernel"),
                print::counted(problems.len() as u64, "problem"),
            );
            print::line(format!("{file}: {rows}, {found}{remedy}"));
        }
        Ok(if audit.is_sound() || self.repair { Exit::Done } else { Exit::Usage })
    }

    /// Returns how many rows were rebuilt, and the backup. A dropped row only costs MIOpen a compile.
    fn repair_cache(&self, common: &Common, audit: &Audit) -> Result<(usize, Text), Failure> {
        let worklist = Worklist::new().map_err(miopen::Error::from)?;
        let rebuilt = self.rebuild(common, audit, &worklist).unwrap_or_else(|failure| {
            print::note(format!("the bad rows are not rebuilt: {failure}"));
            0
        });
        Ok((rebuilt, audit.repair(&worklist)?.into()))
    }

    fn rebuild(
        &self,
        common: &Common,
        audit: &Audit,
        worklist: &Worklist,
    ) -> Result<usize, Failure> {
        if audit.bad_rows.is_empty() {
            return Ok(0);
        }
        let mut seen_gpus = SeenGpus::default();
        audit.gpu.iter().for_each(|gpu| seen_gpus.add(gpu.target.clone(), gpu.cus.clone()));
        for (key, _) in &audit.bad_rows {
            key.target()
                .iter()
                .try_for_each(|target| worklist.add(&target.processor, key))
                .map_err(miopen::Error::from)?;
        }
        let gpus = self.gpus(worklist, &seen_gpus)?;
        let miopen = self.open_miopen(common, Consumer::of_cache(&audit.file).as_slice())?;
        let store = common.open_store()?;
        let engine = engine_for(common, &store, &miopen)?;
        let (planner, mut rebuilt) = (KernelPlanner::new(&engine, &miopen), 0);
        planner.mismatch().iter().for_each(print::warning);
        worklist.assign(&gpus, None).map_err(miopen::Error::from)?;
        self.builder(&planner, worklist, &gpus).run(|report| {
            rebuilt += usize::from(
                matches!(report.ending, KernelOutcome::Finished(finished) if finished.result.is_some()),
            );
        })?;
        Ok(rebuilt.min(audit.bad_rows.len()))
    }
}
