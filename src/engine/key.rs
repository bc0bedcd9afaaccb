//! The direct key: everything known about a job before it runs.

use crate::job::{Compiler, Job};
use crate::util::{Digest, Text};

/// Raise this when the same job and manifest could give a different result, or stored results may
/// be wrong. Older jobs stay in the store, but are never hits.
const KEY_VERSION: u32 = 4;

pub fn key(job: &Job, compiler: &Compiler, is_hermetic: bool) -> Digest {
    // comgr looks for headers relative to its library, so a manifest holds for one directory only.
    let place = compiler.library.as_path().parent().map(Text::from);
    Digest::of_value(&(KEY_VERSION, compiler.content, place, is_hermetic, job))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Action, ActionKind, ClangVersion, ComgrVersion, DataKind, Input, Record};
    use proptest::prelude::*;

    /// Keys and IDs hash JSON, so a renamed or reordered field would orphan every stored job.
    #[test]
    fn the_key_the_id_and_the_stored_form_are_pinned() {
        let json: serde_json::Value =
            serde_json::from_str(include_str!("pinned_record.json")).unwrap();
        let record: Record = serde_json::from_value(json.clone()).unwrap();
        assert_eq!(serde_json::to_value(&record).unwrap(), json);
        assert_eq!(
            [key(&record.job, &record.compiler, false), record.id()].map(|it| it.to_string()),
            [
                "2d91354fe9b1c18a87a19d8faf90c6e3319b03ae0462e4cb92882e9d60a79e1a",
                "e9fe27d08240bc651df2def41cbd6ad4c9d5ac5074b9e6477ed698f2997d2d09"
            ]
        );
    }

    /// Those releases could store a wrong object.
    #[test]
    fn a_result_of_an_earlier_release_has_a_key_that_no_job_gets_now() {
        for sample in ["0.1.0", "store-1/local"] {
            let dir = tempfile::tempdir().unwrap();
            let sample =
                format!("{}/corpus/formats/{sample}/store.sqlite", env!("CARGO_MANIFEST_DIR"));
            std::fs::copy(sample, dir.path().join("store.sqlite")).unwrap();
            let store = crate::store::Store::open(dir.path(), Default::default()).unwrap();
            let found = store.usages().recent(false).unwrap().find(|it| it.record.is_reusable());
            let Record { key: stored, job, compiler, .. } = &found.unwrap().record;
            assert_ne!(key(job, compiler, false), *stored);
        }
    }

    fn job(dir: &str, options: &[String]) -> Job {
        let options = options.iter().map(|option| Text::from(&**option));
        let options: Vec<Text> =
            [format!("-I{dir}/include").into()].into_iter().chain(options).collect();
        let path = Some(format!("{dir}/k.hip").into());
        let source = Input { path, ..Input::named(DataKind::Source, "k.hip", Digest::of(b"x")) };
        let compile = Action::new(ActionKind::CompileToBitcode, &options);
        Job { inputs: vec![source], ..Job::of([compile]) }
    }

    fn compiler() -> Compiler {
        let comgr = ComgrVersion { major: 2, minor: 8 };
        let clang = ClangVersion { major: 19, minor: 1, patch: 7 };
        Compiler { library: "/lib/comgr.so".into(), content: Digest::of(b"comgr"), comgr, clang }
    }

    #[test]
    fn every_part_of_a_job_counts() {
        let changes: [fn(&mut Job, &mut Compiler); 7] = [
            |job, _| job.target.xnack = Some(false),
            |job, _| job.inputs[0].content = Digest::of(b"y"),
            |job, _| job.inputs[0].path = Some("a/other.hip".into()),
            |job, _| job.actions[0].kind = ActionKind::Assemble,
            |job, _| _ = job.environment.insert("CPATH".into(), "x".into()),
            |_, compiler| compiler.content = Digest::of(b"patched"),
            |_, compiler| compiler.library = "/elsewhere/comgr.so".into(),
        ];
        for change in changes {
            let mut other_job = job("a", &[]);
            let mut other_compiler = compiler();
            change(&mut other_job, &mut other_compiler);
            assert_ne!(
                key(&other_job, &other_compiler, false),
                key(&job("a", &[]), &compiler(), false)
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn keys_differ_just_when_options_do(
            one in prop::collection::vec("(-D)?[a\", ]{0,2}", 0..3),
            other in prop::collection::vec("(-D)?[a\", ]{0,2}", 0..3),
        ) {
            let same = key(&job("a", &one), &compiler(), false) == key(&job("a", &other), &compiler(), false);
            prop_assert_eq!(same, one == other);
        }
    }
}
