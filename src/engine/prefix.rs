//! Splits a job into the headers that it begins with, and the rest.
//!
//! comgr checks nothing of a precompiled header. So the header's job keeps every option of the
//! whole, but for those that are known not to reach it.

use std::collections::BTreeSet;
use std::path::Path;

use bstr::ByteSlice;

use super::Request;
use super::relocation::records_its_invocation;
use crate::job::options::{Group, groups};
use crate::job::recipe::{BUILTIN_HEADER, SYSTEM_WRAPPER};
use crate::job::skim::{has_name, included_name, without_comments};
use crate::job::{Action, ActionKind, ClangVersion, DataKind, Input, Job, Language, Text};

const RUNTIME_HEADER: &[u8] = b"hip/hip_runtime.h";
const AS_HEADER: &str =
    "-Xclang -emit-pch -Xclang -fmodules-embed-all-files -Xclang -fno-pch-timestamp";
/// Options that reach the preprocessor in ways that are not followed here.
const OPAQUE: [&str; 7] =
    ["-imacros", "-include-", "--include", "--define", "--undefine", "-Wp,", "-Xpreprocessor"];

/// Including one of these a second time does nothing.
const STANDARD_HEADERS: &str = "algorithm array atomic bitset cfloat chrono climits cmath complex cstddef \
    cstdint cstdio cstdlib cstring ctime deque exception fstream functional iomanip iostream iterator limits \
    list map memory mutex numeric optional random set sstream stdexcept string thread tuple type_traits \
    unordered_map unordered_set utility vector";

pub struct Prefix<'a> {
    request: &'a Request,
    action: &'a Action,
    /// How many of the `-include` options it covers.
    forced: usize,
    /// The source's own first includes, which their guards will make it skip.
    leading: Vec<u8>,
    builtin: Option<&'a Input>,
    /// The job's inputs that the headers may read.
    inputs: Vec<&'a Input>,
    /// Those of the command line's macros that the headers may see.
    macros: BTreeSet<&'a [u8]>,
}

impl<'a> Prefix<'a> {
    pub fn of(request: &'a Request, clang: ClangVersion) -> Option<Self> {
        let job = &request.job;
        let action = job.actions.first().filter(|action| {
            action.kind.runs_front_end()
                && is_plain(job, action)
                && !merges_overloads(action, clang)
        })?;
        let forced: Vec<&[u8]> =
            groups(&action.options).filter_map(|group| group.value_of("-include")).collect();
        let mut prefix = Self {
            request,
            action,
            forced: 1,
            leading: Vec::new(),
            builtin: None,
            inputs: Vec::new(),
            macros: BTreeSet::new(),
        };
        match forced[..] {
            [first, ..] if first == BUILTIN_HEADER.as_bytes() => {
                prefix.builtin =
                    Some(job.inputs.iter().find(|input| input.name == *BUILTIN_HEADER)?);
            }
            [first, ref rest @ ..]
                if first == SYSTEM_WRAPPER.as_bytes() && job.inputs.len() == 1 =>
            {
                match rest {
                    [] => {
                        prefix.leading =
                            leading_includes(request.contents.get(&job.source()?.content)?)
                    }
                    [second, ..] => prefix.forced += usize::from(*second == RUNTIME_HEADER),
                }
            }
            _ => return None,
        }
        // Reserved names are the headers' own, and may be pasted together. HIP's never vary.
        prefix.macros = prefix
            .all_macros()
            .filter(|name| name.starts_with(b"__") || name.starts_with(b"HIP_"))
            .collect();
        let mut pending = Vec::from_iter(prefix.builtin);
        while let Some(input) = pending.pop() {
            let text = request.contents.get(&input.content)?;
            prefix.inputs.push(input);
            prefix.add_macros_named_in(&[text]);
            let is_new = |other: &&Input| {
                !other.is_source() && !prefix.inputs.contains(other) && !pending.contains(other)
            };
            let named: Vec<_> = job
                .inputs
                .iter()
                .filter(is_new)
                .filter(|other| text.contains_str(&*other.name))
                .collect();
            pending.extend(named);
        }
        Some(prefix)
    }

    fn all_macros(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        groups(&self.action.options).filter_map(Group::macro_name)
    }

    pub fn leaves_out_a_macro(&self) -> bool {
        self.all_macros().any(|name| !self.macros.contains(name))
    }

    /// Returns whether there were any more. One macro's value may name another.
    pub fn add_macros_named_in(&mut self, texts: &[&[u8]]) -> bool {
        let is_named = |name: &[u8], text: &[u8]| {
            has_name(text, name) && has_name(&without_comments(text), name)
        };
        let named = self.all_macros().filter(|name| {
            !self.macros.contains(name) && texts.iter().any(|text| is_named(name, text))
        });
        let (mut pending, before): (Vec<_>, _) =
            (named.chain(self.macros.clone()).collect(), self.macros.len());
        while let Some(name) = pending.pop() {
            self.macros.insert(name);
            let values = groups(&self.action.options)
                .filter(|group| group.macro_name() == Some(name))
                .flat_map(|group| group.value_of("-D"));
            pending.extend(values.flat_map(|value| {
                self.all_macros()
                    .filter(|other| !self.macros.contains(other) && has_name(value, other))
            }));
        }
        self.macros.len() > before
    }

    /// The groups of `options`, each with whether the header takes care of it.
    fn sorted(&self, options: &'a [Text]) -> impl Iterator<Item = (Group<'a>, bool)> {
        let mut forced = 0;
        groups(options).map(move |group| {
            forced += usize::from(group.value_of("-include").is_some());
            let is_covered_include = group.value_of("-include").is_some() && forced <= self.forced;
            (
                group,
                is_covered_include
                    || group.macro_name().is_some_and(|name| self.macros.contains(name)),
            )
        })
    }

    pub fn header_request(&self) -> Request {
        let is_only_the_sources = |group: Group| {
            group.macro_name().is_some()
                || group.value_of("-include").is_some()
                || group.flag().starts_with(b"-cuid=")
        };
        let kept = self
            .sorted(self.action.plain_options())
            .filter(|(group, is_covered)| *is_covered || !is_only_the_sources(*group));
        let options: Vec<Text> =
            kept.flat_map(|(group, _)| group.0.to_vec()).chain(Text::words(AS_HEADER)).collect();
        let mut contents = self.request.contents.clone();
        let source = Input::named(
            DataKind::Source,
            "precompiled-header.hip",
            contents.add([&self.leading[..], b"\n"].concat()),
        );
        let job = Job {
            actions: vec![Action::new(ActionKind::CompileToBitcode, &options)],
            inputs: [source].into_iter().chain(self.inputs.iter().copied().cloned()).collect(),
            ..self.request.job.clone()
        };
        let Request { working_folder, readable, .. } = self.request;
        Request {
            job,
            contents,
            working_folder: working_folder.clone(),
            readable: readable.clone(),
            retry: false,
        }
    }

    /// The macros that the header has seen are not given again, since it may have changed them.
    pub fn job_with(&self, header: &Path) -> Job {
        let rest = self
            .sorted(&self.action.options)
            .filter(|(_, is_covered)| !is_covered)
            .flat_map(|(group, _)| group.0.to_vec());
        let mut job = self.request.job.clone();
        let own =
            ["-include-pch".into(), header.into(), "-Xclang".into(), "-fno-validate-pch".into()];
        job.actions[0].options = own.into_iter().chain(rest).collect();
        job.inputs.retain(|input| Some(input) != self.builtin);
        job
    }
}

fn is_plain(job: &Job, action: &Action) -> bool {
    let is_opaque = |group: Group| {
        let passed_on = group.value_of("-Xclang").or(group.value_of("-Xarch_device"));
        OPAQUE.iter().any(|start| group.flag().starts_with_str(start))
            || passed_on.is_some_and(|it| {
                ["-D", "-U", "-i", "-I", "-E"].iter().any(|start| it.starts_with_str(start))
            })
    };
    job.language == Some(Language::Hip)
        && action.kind != ActionKind::Preprocess
        && action.include_folder.is_none()
        && job.inputs.iter().filter(|input| input.kind != DataKind::Include).count() == 1
        && !job.environment.contains_key("AMD_COMGR_DRIVER_OPTIONS_APPEND")
        && !records_its_invocation(job)
        && !groups(&action.options).any(is_opaque)
        && !redefines_a_function_macro(action)
}

/// Where modules are on, as they are from C++20, clang 15 and 19 take a precompiled header's host
/// and device functions of one signature for one function. clang 21 keeps them apart.
fn merges_overloads(action: &Action, clang: ClangVersion) -> bool {
    let turns_modules_on = |option: &Text| {
        ["c++2", "gnu++2", "-fmodules", "-fcxx-modules"]
            .iter()
            .any(|word| option.contains_str(word))
    };
    clang.major < 21 && action.options.iter().any(turns_modules_on)
}

/// With a precompiled header, clang takes `-DF(x)` and `-UF` for two macros, and loses their order.
fn redefines_a_function_macro(action: &Action) -> bool {
    let count =
        |name| groups(&action.options).filter(|group| group.macro_name() == Some(name)).count();
    groups(&action.options).any(|group| {
        let definition = group.macro_name().zip(group.value_of("-D"));
        definition
            .is_some_and(|(name, text)| text.get(name.len()) == Some(&b'(') && count(name) > 1)
    })
}

/// The lines up to `#include <hip/hip_runtime.h>`, if only standard headers come before it.
fn leading_includes(source: &[u8]) -> Vec<u8> {
    let (code, mut text) = (without_comments(source), Vec::new());
    // A comment that goes on in the next line would hide an include there.
    let head = &source[..source.find(RUNTIME_HEADER).unwrap_or(0)];
    for line in code
        .lines()
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty() && !head.contains(&b'\\'))
    {
        match included_name(line).filter(|_| line.ends_with(b">")) {
            Some((name, false))
                if name == RUNTIME_HEADER
                    || STANDARD_HEADERS.split(' ').any(|known| known.as_bytes() == name) =>
            {
                text.extend([b"#include <", name, b">\n"].concat());
                if name == RUNTIME_HEADER {
                    return text;
                }
            }
            _ => break,
        }
    }
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_nothing_precedes_is_leading() {
        let runtime = "#include <hip/hip_runtime.h>\n";
        let leading = |start: &str| leading_includes(format!("{start}{runtime}int x;").as_bytes());
        assert_eq!(
            leading("// A licence.\n\n#include <vector>\n"),
            format!("#include <vector>\n{runtime}").as_bytes()
        );
        for start in [
            "#define NDEBUG\n",
            "#if A\n",
            "#include \"own.h\"\n",
            "#include <own.h>\n",
            "#include <own>\n",
            "// \\\n",
            "int y;\n",
        ] {
            assert_eq!(leading(start), b"", "{start}");
        }
    }
}
