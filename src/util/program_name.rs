//! Names a program by its command line, whose other arguments may hold tokens and passwords.

use bstr::ByteSlice;

use super::Text;

const MAX_WORD: usize = 200;
const SCRIPT_EXTENSIONS: [&str; 8] = ["py", "pyz", "jl", "R", "sh", "js", "lua", "rb"];

/// The executable, with the module or the script that it runs. `is_script` judges the first word
/// that is no option, and is told whether an option precedes it.
pub fn program_name(words: &[&[u8]], is_script: impl Fn(&Text, bool) -> bool) -> Text {
    let Some((first, arguments)) = words.split_first() else { return Text::default() };
    // A program that sets its title puts all of it into the first word.
    let executable = first.fields_with(|c| c.is_whitespace() || c == '=').next();
    let executable = executable.unwrap_or_default();
    let is_python = executable.rsplit_str("/").next().is_some_and(|it| it.starts_with(b"python"));
    let options = arguments.iter().take_while(|word| word.starts_with(b"-")).count();
    let runs = match arguments.get(options) {
        Some(_) if is_python && options > 0 && arguments[options - 1] == b"-m" => {
            &arguments[options - 1..=options]
        }
        Some(word) if is_script(&Text::from(*word), options > 0) => &arguments[options..=options],
        _ => &[],
    };
    let kept = [&executable].into_iter().chain(runs);
    bstr::join(" ", kept.map(|word| &word[..word.len().min(MAX_WORD)]))[..].into()
}

pub fn has_script_extension(word: &Text) -> bool {
    let extension = word.as_path().extension().unwrap_or_default();
    SCRIPT_EXTENSIONS.iter().any(|known| extension == *known) && !word.contains_str("://")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn name(words: &[&str]) -> String {
        let words = Vec::from_iter(words.iter().map(|word| word.as_bytes()));
        program_name(&words, |word, _| has_script_extension(word)).to_string()
    }

    #[test]
    fn a_script_or_a_module_is_part_of_the_name() {
        assert_eq!(name(&["python3", "-u", "a/train.py", "--epochs", "3"]), "python3 a/train.py");
        assert_eq!(name(&["/bin/python", "-u", "-m", "vllm", "serve"]), "/bin/python -m vllm");
        assert_eq!(name(&["python3", "-c", "login('x')"]), "python3");
        assert_eq!(name(&["./app", "-m", "secret"]), "./app");
        assert_eq!(name(&["worker --token secret"]), "worker");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_other_argument_is(words in prop::collection::vec("(--?[a-k]{1,3}=?)?(SECRET)?|x\\.py", 0..6)) {
            let words = Vec::from_iter(["python3"].into_iter().chain(words.iter().map(|it| &**it)));
            prop_assert!(["python3", "python3 x.py"].contains(&&*name(&words)));
        }
    }
}
