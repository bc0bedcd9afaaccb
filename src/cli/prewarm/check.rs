//! `prewarm --check`: audit caches, and repair them.

use serde_json::json;

use super::Prewarm;
use crate::cli::common::Common;
use crate::cli::failure::{Exit, Failure};
use crate::cli::print;
use crate::miopen::{Audit, KernelPlanner, Keys, cache_files};
use crate::prewarm::repair;
use crate::util::{Text, counted};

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
        let file = Text::from(&audit.file);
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
                None => "; add --repair to fix it".into(),
            };
            let rows = counted(audit.rows, "kernel");
            let found = counted(problems.len(), "problem");
            print::line(format!("{file}: {rows}, {found}{remedy}"));
        }
        Ok(if audit.is_sound() || self.repair { Exit::Done } else { Exit::Usage })
    }

    /// Returns how many rows were rebuilt, and the backup. A dropped row only costs MIOpen a compile.
    fn repair_cache(&self, common: &Common, audit: &Audit) -> Result<(usize, Text), Failure> {
        let rebuilt = (!audit.bad_rows.is_empty()).then(|| self.rebuild(common, audit)).transpose();
        let rebuilt = rebuilt.unwrap_or_else(|failure| {
            print::note(format!("the bad rows are not rebuilt: {failure}"));
            None
        });
        let backup = audit.repair(rebuilt.as_ref().map(|(keys, _)| &keys.worklist))?;
        Ok((rebuilt.map_or(0, |(_, count)| count), backup.into()))
    }

    fn rebuild(&self, common: &Common, audit: &Audit) -> Result<(Keys, usize), Failure> {
        let keys = repair::bad_keys(audit, &self.input_options(common).choice, &print::notice)?;
        let miopen = self.open_miopen(common, &keys)?;
        let engine = common.engine_for(&common.open_store()?, &miopen)?;
        let planner = KernelPlanner::new(&engine, &miopen, common.compile_options(self.retry));
        if let Some(mismatch) = planner.mismatch() {
            print::warning(mismatch);
        }
        let count = repair::rebuild(audit, &planner, &keys, self.threads())?;
        Ok((keys, count))
    }
}
