//! Hides the user's directories in files that are meant to be published.

use std::path::Path;

use regex_lite::{Captures, Regex};

/// Only paths change. A user's name may also be a word of the code or of a command, as `dev` is.
pub struct Scrubber([Regex; 2]);

impl Scrubber {
    /// Hides every home directory, and these directories.
    pub fn new(dirs: &[&Path]) -> Self {
        let variable = |name| std::env::var(name).ok();
        let names = Vec::from_iter(["USER", "LOGNAME"].into_iter().filter_map(variable));
        Self::of(variable("HOME"), &names, dirs)
    }

    fn of(home: Option<String>, names: &[String], dirs: &[&Path]) -> Self {
        const STEP: &str = r"/[\w.+@-]+";
        // `/tmp` and `/src` say nothing.
        let telling = dirs.iter().filter(|dir| dir.is_absolute() && dir.components().count() > 2);
        let mut known =
            Vec::from_iter(telling.map(|dir| dir.to_string_lossy().into_owned()).chain(home));
        known.iter_mut().for_each(|dir| dir.truncate(dir.trim_end_matches('/').len()));
        known.retain(|dir| !dir.is_empty());
        // Of two that match, the first counts.
        known.sort_by_key(|dir| std::cmp::Reverse(dir.len()));
        let (long, short): (Vec<_>, _) = known.iter().partition(|dir| dir.matches('/').count() > 1);
        let escaped = |dirs: Vec<&String>| {
            Vec::from_iter(dirs.into_iter().map(|dir| regex_lite::escape(dir)))
        };
        let names = names.iter().filter(|name| !name.is_empty() && *name != "null");
        let named =
            Vec::from_iter(names.map(|name| format!("(?:{STEP})+/{}", regex_lite::escape(name))));
        let unmistakable =
            [escaped(long), vec![format!("(?:{STEP})*/(?:home|Users){STEP}")]].concat();
        let others = [escaped(short), vec!["/root".into()], named].concat();
        // These could be a division or part of a URL, unless they follow a mark or an option such as `-I`.
        let start = r"(?:^|[^\w/.]|\.\.|-[A-Za-z]+|file://|\\[0-9A-Fa-f]{2})";
        Self([("", unmistakable), (start, others)].map(|(start, paths)| {
            let pattern = format!(r"(?m)({start})({})(/|[^\w.+@-]|\.?$)", paths.join("|"));
            Regex::new(&pattern).expect("the words in it are escaped")
        }))
    }

    /// The text keeps its length, on which the type of a string in IR depends.
    pub fn scrub(&self, text: &str) -> String {
        let masked = |found: &Captures| {
            let mask = found[2].bytes().map(|byte| if byte == b'/' { '/' } else { 'x' });
            format!("{}{}{}", &found[1], String::from_iter(mask), &found[3])
        };
        // Twice, since two paths that one character separates both need that character.
        let line = |line: &str| {
            let patterns = self.0.iter().chain(&self.0).filter(|_| line.contains('/'));
            patterns.fold(line.to_owned(), |line, it| it.replace_all(&line, masked).into_owned())
        };
        text.split_inclusive('\n').map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrubbed(name: &str, text: &str) -> String {
        let dirs = ["/data/acme/é", "/tmp"].map(Path::new);
        Scrubber::of(Some("/scratch/login7/".into()), &[name.into()], &dirs).scrub(text)
    }

    #[test]
    fn directories_are_hidden_wherever_they_stand() {
        assert_eq!(
            scrubbed(
                "kim",
                "/scratch/login7/a.h c\"/nfs/home/other/b.h\\00\" -I/root:/root/c (at /data/acme/é/k.hip:1) /lustre/kim\n"
            ),
            "/xxxxxxx/xxxxxx/a.h c\"/xxx/xxxx/xxxxx/b.h\\00\" -I/xxxx:/xxxx/c (at /xxxx/xxxx/xx/k.hip:1) /xxxxxx/xxx\n"
        );
    }

    #[test]
    fn a_home_is_hidden_within_another_path() {
        assert_eq!(scrubbed("kim", "include//home/kim/a.h home/b"), "include//xxxx/xxx/a.h home/b");
    }

    #[test]
    fn words_and_other_paths_stay() {
        let text = "clang -triple amdgcn-amd-amdhsa -o /dev/null /tmp/k.hip /scratch/login77 /rooted\n\
            int dev = n/root + a/b/amd; // https://github.com/llvm/llvm-project\n";
        for name in ["dev", "amd", "llvm", "null", "root", "tmp"] {
            assert_eq!(scrubbed(name, text), text);
        }
    }
}
