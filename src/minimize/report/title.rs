//! What the compiler printed, for a report's title and for a search of the tracker.

use crate::job::{Crash, normalize};
use crate::minimize::bug::{Bug, Symptom, diagnostics, error_messages};
use crate::minimize::findings::Attempt;

/// With what stands around it, a title must stay within GitHub's 256 characters.
const MAX_TITLE: usize = 150;
/// GitHub refuses a query of more than 256 characters.
const MAX_PHRASE: usize = 100;
const MAX_TERMS: usize = 2;
/// A function further down is most often a pass manager.
const TOP_FRAMES: usize = 5;
const MAX_ERRORS: usize = 3;

/// The compiler's own words for a bug.
pub struct Printed {
    /// Of the fatal error, the assertion or the back end's error, without what begins every such line.
    message: Option<String>,
    /// Those before a crash.
    pub errors: Vec<String>,
}

impl Printed {
    pub fn of(bug: &Bug, crash: Option<&Crash>, log: &[u8]) -> Self {
        let said = diagnostics(log);
        let mut errors = Vec::from_iter(error_messages(&said).map(String::from));
        errors.dedup();
        let message = match bug.symptom {
            Symptom::Crash(_) => crash.and_then(|crash| crash.message.clone()),
            Symptom::BackEndError => errors.first().cloned(),
            Symptom::Diagnostic => said.lines().find(|it| bug.is_reported_in(it)).map(String::from),
        };
        let is_earlier = |error: &String| {
            bug.kind().is_some() && !message.as_ref().is_some_and(|it| it.contains(error))
        };
        let errors = errors.into_iter().filter(is_earlier).take(MAX_ERRORS).collect();
        let bare = |line: String| {
            let start = line.find("Assertion `").or(["ERROR: ", "error: ", "warning: "]
                .iter()
                .find_map(|it| Some(line.find(it)? + it.len())));
            line[start.unwrap_or(0)..].to_owned()
        };
        Self { message: message.map(bare), errors }
    }

    /// Without what only this run has: the function's name, and the addresses of a node and its operands.
    pub fn title(&self) -> Option<String> {
        let message =
            self.message.as_ref()?.split(" (in function: ").next()?.split(" # D:").next()?;
        let is_address = |word: &str| word.starts_with("0x") && word.len() > 12;
        let words = message.split(' ').filter(|word| !(is_address(word) && word.ends_with(':')));
        Some(whole_words(words.take_while(|word| !is_address(word)), MAX_TITLE))
    }

    /// The words up to the first that varies between reports, and the opcodes and intrinsics after it.
    pub fn search_terms(&self) -> Vec<String> {
        let Some(message) = &self.message else { return Vec::new() };
        let stable = normalize(message);
        let fixed =
            message.split(' ').zip(stable.split(' ')).take_while(|(own, other)| own == other);
        let phrase = whole_words(fixed.map(|(word, _)| word), MAX_PHRASE);
        let phrase = phrase.trim_end_matches(" ...");
        let names =
            message[phrase.len()..].split(|c: char| !c.is_alphanumeric() && !"_.".contains(c));
        let is_opcode = |name: &&str| {
            let is_marked = name.len() > 3 && name.contains(['_', '.']);
            let is_operation =
                stable.split(' ').skip_while(|word| *word != "=").nth(1) == Some(name);
            (is_marked || is_operation) && stable.contains(name)
        };
        let terms = names.filter(is_opcode).take(MAX_TERMS).map(String::from);
        [phrase.to_owned()].into_iter().filter(|it| !it.is_empty()).chain(terms).collect()
    }
}

/// As much of the line as a title has room for.
pub fn short(line: &str) -> String {
    whole_words(line.split(' '), MAX_TITLE)
}

/// As many as fit. One long word is cut only if it is the first.
fn whole_words<'a>(mut words: impl Iterator<Item = &'a str>, most: usize) -> String {
    let mut text = String::from_iter(words.next().unwrap_or_default().chars().take(most));
    for word in words {
        if text.len() + word.len() >= most {
            return text + " ...";
        }
        text.extend([" ", word]);
    }
    text
}

/// The innermost function of the compiler's that has a name. clang names more of them than comgr.
pub fn innermost_function(crash: Option<&Crash>, attempt: Option<&Attempt>) -> Option<String> {
    let dump = attempt.filter(|it| it.is_same).map_or("", |it| &it.output);
    let frames = dump.lines().filter(|line| line.trim_start().starts_with('#'));
    // The C library's first frame ends those of the signal handler.
    let below_handler =
        frames.skip_while(|line| !line.contains("libc.so") && !line.contains("__restore_rt"));
    let in_dump = below_handler.filter_map(|line| line.trim_start().splitn(3, ' ').nth(2));
    let of_comgr = crash.into_iter().flat_map(|it| &it.backtrace).map(|it| it.function.as_deref());
    let name = |text: &str| {
        let text = text.replace("(anonymous namespace)::", "");
        Some(text.split(['(', '<']).next()?.rsplit(' ').next()?.to_owned())
            .filter(|it| it.contains("::"))
    };
    in_dump
        .take(TOP_FRAMES)
        .chain(of_comgr.take(TOP_FRAMES).flatten())
        .filter_map(name)
        .find(|it| !it.starts_with("std::"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn printed(message: &str) -> Printed {
        Printed { message: Some(message.into()), errors: Vec::new() }
    }

    #[test]
    fn a_search_has_the_fixed_words_and_the_opcode() {
        for (message, terms) in [
            ("Cannot select: 0x55d0c0a1b2c8: f64 = fcos 0x55d0c0a1b2d0", "Cannot select:|fcos"),
            ("expected ... 関数名", "expected ... 関数名"),
            ("Not supported instr: <MCInst 1926 <MCOperand Reg:317>>", "Not supported instr:"),
            (
                "unable to map instruction: %9:_(s1) = G_INTRINSIC intrinsic(@llvm.amdgcn.loop) (in function: my_k)",
                "unable to map instruction:|G_INTRINSIC|llvm.amdgcn.loop",
            ),
        ] {
            assert_eq!(printed(message).search_terms().join("|"), terms);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_whole_printed_words_are_used(message in "([a-z_%é:=0-9]{1,12} ){1,40}") {
            let printed = printed(&message);
            let title = printed.title().unwrap();
            prop_assert!(title.len() <= MAX_TITLE + 4);
            prop_assert!(title.split(' ').all(|word| word == "..." || message.split(' ').any(|it| it == word)));
            prop_assert!(printed.search_terms().iter().all(|term| message.contains(term)));
        }
    }
}
