//! Removes home directories and user names from files that are meant to be published.

use regex_lite::Regex;

use crate::job::Record;

pub struct Scrubber {
    dirs: Regex,
    names: Option<Regex>,
}

/// These identify nobody, and are ordinary words in code.
const IMPERSONAL: [&str; 7] = ["root", "user", "admin", "build", "runner", "test", "home"];

impl Scrubber {
    /// For the user who runs this, and the one whose directories the job names.
    pub fn new(record: &Record) -> Self {
        let variable = |name| std::env::var(name).ok();
        let paths = [&record.working_dir, &record.job.source_name(), &record.compiler.library]
            .map(|path| path.lossy().into_owned());
        Self::of(
            variable("HOME"),
            ["USER", "LOGNAME"].into_iter().filter_map(variable).collect(),
            &paths,
        )
    }

    fn of(home: Option<String>, mut names: Vec<String>, paths: &[String]) -> Self {
        let home =
            home.map(|home| home.trim_end_matches('/').to_owned()).filter(|home| home.len() > 1);
        let owner = |path: &str| Some(path.split_once("/home/")?.1.split('/').next()?.to_owned());
        names.extend(
            paths
                .iter()
                .filter_map(|path| owner(path))
                .chain(home.iter().filter_map(|home| home.rsplit('/').next().map(String::from))),
        );
        names.retain(|name| name.len() > 2 && !IMPERSONAL.contains(&&**name));
        let any_of = |words: &[String]| {
            words.iter().map(|word| regex_lite::escape(word)).collect::<Vec<_>>().join("|")
        };
        let own_home = home.map(|home| any_of(&[home]) + r"\b|").unwrap_or_default();
        let compile = |pattern: String| Regex::new(&pattern).expect("the words in it are escaped");
        Self {
            dirs: compile(format!(
                r#"{own_home}(?:/[\w.-]+)*/(?:home|Users)/[^/\s"':]+|\B/root\b"#
            )),
            // An underscore does not hide a name, so `\b` will not do.
            names: (!names.is_empty()).then(|| {
                compile(format!("(^|[^A-Za-z0-9])(?:{})($|[^A-Za-z0-9])", any_of(&names)))
            }),
        }
    }

    pub fn scrub(&self, text: &str) -> String {
        let mut text = self.dirs.replace_all(text, "~").into_owned();
        // Replace twice, since two names separated by one character share that character.
        for names in self.names.iter().cycle().take(2) {
            text = names.replace_all(&text, "${1}user${2}").into_owned();
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn homes_and_names_go_and_ordinary_words_stay() {
        let scrubber = Scrubber::of(
            Some("/scratch/login7/".into()),
            vec!["root".into()],
            &["/nfs/home/owner2/k.hip".into()],
        );
        assert_eq!(
            scrubber.scrub("/scratch/login7/a.h \"/nfs/home/other/b.h\" /root/c login7_lib owner2/owner2 int root, n/root, owner23;"),
            "~/a.h \"~/b.h\" ~/c user_lib user/user int root, n/root, owner23;"
        );
    }
}
