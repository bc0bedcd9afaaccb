//! Makes a job in which expanding some macros is an error. If that job compiles, their values cannot
//! matter.

use std::ops::Range;

use bstr::ByteSlice;

use crate::clang::options::{Group, groups, unexpandable_macro};
use crate::job::Job;
use crate::util::Text;

/// Where Linux puts a process's heap, libraries and stack.
const ADDRESSES: Range<u64> = 0x5500_0000_0000..0x8000_0000_0000;

/// The names of the macros whose values look like addresses.
pub fn with_addresses(job: &Job) -> Vec<Text> {
    job.groups()
        .filter(|it| is_address(*it))
        .filter_map(Group::macro_name)
        .map(Text::from)
        .collect()
}

/// `None` unless there are names, and the job's front end has one plain definition of each.
pub fn unexpandable(job: &Job, names: &[Text]) -> Option<Job> {
    let mut job = job.clone();
    let action = job.actions.iter_mut().find(|it| it.kind.runs_front_end())?;
    let mut replaced = Vec::new();
    let mut options = Vec::new();
    for group in groups(&action.options) {
        match group.macro_name().map(Text::from).filter(|name| names.contains(name)) {
            Some(name) if is_plain_definition(group) && !replaced.contains(&name) => {
                options.push(unexpandable_macro(&name));
                replaced.push(name);
            }
            Some(_) => return None,
            None => options.extend_from_slice(group.0),
        }
    }
    action.options = options;
    (!names.is_empty() && names.iter().all(|name| replaced.contains(name))).then_some(job)
}

fn is_address(group: Group) -> bool {
    let value = group.value_of("-D").and_then(|it| it.split_once_str("=")?.1.to_str().ok());
    let number = value.and_then(|text| match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    });
    number.is_some_and(|number| ADDRESSES.contains(&number))
}

/// Other definitions can have an effect by themselves: `/*` hides the next one, and `##` is an error.
fn is_plain_definition(group: Group) -> bool {
    let Some(definition) = group.value_of("-D") else { return false };
    let (name, value) = definition.split_once_str("=").unwrap_or((definition, b"1"));
    let string = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
    let punctuation: &[u8] = if string.is_some() { b"_.+-(), :/=" } else { b"_.+-(), :" };
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || punctuation.contains(byte);
    !name.contains(&b'(')
        && string.unwrap_or(value).iter().all(is_plain)
        && !value.contains_str("__VA_")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Action, ActionKind};

    fn job(options: &str) -> Job {
        Job::of([Action::new(ActionKind::CompileToBitcode, &Text::words(options))])
    }

    #[test]
    fn only_a_single_plain_definition_is_replaced() {
        let names = with_addresses(&job("-DA=0x7ffe00000000 -DB=2"));
        for plain in ["-DA=-1.5f", "-D A", "-DA=\"/tmp/x\""] {
            let replaced = unexpandable(&job(&format!("{plain} -DB=2")), &names);
            assert_eq!(replaced, Some(job("-DA=.##+ -DB=2")));
        }
        for other in ["", "-UA", "-DA=1 -DA=1", "-DA(x)=1", "-DA=/*", "-DA=##", "-DA=\"", "-DA=\\"]
        {
            assert_eq!(unexpandable(&job(other), &names), None, "{other}");
        }
    }
}
