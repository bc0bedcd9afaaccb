//! Maps a stored job's input names to a request's. hiprtc names a nameless program at random.

use std::collections::HashSet;
use std::path::Component;

use bstr::ByteSlice;

use crate::clang::log;
use crate::job::{ActionKind, DataKind, Input, Job, Record};
use crate::util::{Contents, Text};

pub struct Renaming {
    /// Of an old name and a new one.
    pairs: Vec<(Text, Text)>,
    /// Each path and file name of a source that only the stored job has.
    old_names: Vec<Text>,
}

impl Renaming {
    /// The two must have one similar key. `None` if the names could matter to comgr itself.
    pub fn between(old: &Job, new: &Job) -> Option<Self> {
        let [old_names, new_names] = [old, new].map(|job| {
            let sources = job.inputs.iter().filter(|input| input.is_source());
            sources.map(|input| input.name.clone()).collect::<Vec<_>>()
        });
        let are_ordinary = |names: &[Text]| {
            // comgr writes each input to a file of its name.
            let paths: HashSet<_> = names.iter().map(|name| relative(name).to_vec()).collect();
            paths.len() == names.len() && names.iter().all(is_ordinary)
        };
        let is_allowed =
            old_names == new_names || are_ordinary(&old_names) && are_ordinary(&new_names);
        let pairs = old_names.into_iter().zip(new_names).filter(|(old, new)| old != new);
        let new_spellings = spellings(new);
        let mut old_names = spellings(old);
        old_names.retain(|name| !new_spellings.contains(name));
        is_allowed.then(|| Self { pairs: pairs.collect(), old_names })
    }

    /// Whether a result names a source that the request does not have. Bitcode names its source, but
    /// only as a temporary path that nothing can rely on.
    pub fn occurs_in(&self, record: &Record, written: &Contents, reuses_log: bool) -> bool {
        let compiles = record.job.first_reader().is_some();
        let results = record.results().filter(|it| compiles && it.kind != DataKind::Bitcode);
        let bytes = |digest| written.get(&digest).unwrap_or_default();
        let logs = record.logs().filter(|_| reuses_log).map(|it| log::diagnostics(bytes(it)));
        let texts = Vec::from_iter(results.map(|it| bytes(it.content).into()).chain(logs));
        self.old_names.iter().any(|name| texts.iter().any(|text| text.contains_str(&**name)))
    }

    /// comgr names an output after its input, adding an extension or replacing the last.
    pub fn output_name(&self, action: ActionKind, name: &Text) -> Text {
        use ActionKind::*;
        if matches!(
            action,
            CompileToExecutable | LinkBitcode | LinkToRelocatable | LinkToExecutable
        ) {
            return name.clone();
        }
        let renamed = |part: fn(&[u8]) -> &[u8]| {
            self.pairs.iter().find_map(|(old, new)| {
                let rest = name.strip_prefix(part(old))?;
                let is_extension = rest.is_empty() || rest.rfind_byte(b'.') == Some(0);
                is_extension.then(|| Text::concat(&[part(new), rest]))
            })
        };
        let by_stem = || renamed(stem).filter(|_| action.output().is_some());
        renamed(|whole| whole).or_else(by_stem).unwrap_or_else(|| name.clone())
    }
}

fn relative(name: &[u8]) -> &[u8] {
    name.trim_start_with(|c| c == '/')
}

fn spellings(job: &Job) -> Vec<Text> {
    let spell = |input: &Input| {
        let path = input.path.as_ref().unwrap_or(&input.name);
        [relative(path).into(), path.rsplit_str("/").next().unwrap_or_default().into()]
    };
    job.inputs.iter().filter(|input| input.is_source()).flat_map(spell).collect()
}

fn stem(name: &[u8]) -> &[u8] {
    name.rsplit_once_str(".").filter(|(_, end)| !end.contains(&b'/')).map_or(name, |(stem, _)| stem)
}

pub fn is_ordinary(name: &Text) -> bool {
    let mut components = name.as_path().components();
    components.all(|it| matches!(it, Component::RootDir | Component::Normal(_)))
        && name.as_path().file_name().is_some_and(|last| name.ends_with(last.as_encoded_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_are_named_as_each_comgr_would() {
        let renaming =
            Renaming { pairs: vec![("/t/a.x.cu".into(), "b.cu".into())], old_names: vec![] };
        let name = |action, name: &str| renaming.output_name(action, &name.into()).to_string();
        assert_eq!(name(ActionKind::CompileToRelocatable, "/t/a.x.cu.o"), "b.cu.o");
        assert_eq!(name(ActionKind::CompileToRelocatable, "/t/a.x.o"), "b.o");
        assert_eq!(name(ActionKind::AddPrecompiledHeaders, "/t/a.x.cu"), "b.cu");
        assert_eq!(name(ActionKind::AddPrecompiledHeaders, "/t/a.x.pch"), "/t/a.x.pch");
        assert_eq!(name(ActionKind::LinkToExecutable, "/t/a.x.so"), "/t/a.x.so");
    }
}
