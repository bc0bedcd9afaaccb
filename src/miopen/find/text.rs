//! MIOpen's text databases, whose lines are `problem=solver:values;solver:values`.
//!
//! Find replaces a problem's whole line, so a find-db's key is the problem. Tuning replaces one
//! solver's values, so there the key is `problem=solver`.

use std::collections::BTreeMap;

use bstr::ByteSlice;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Find,
    Tuning,
}

impl Kind {
    /// Of a user database's name, such as `gfx90a68.HIP.3_5_1_.ufdb.txt`. The name may come from a remote.
    pub fn of(name: &str) -> Option<Self> {
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.len() < 200
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c));
        let ends = [(".ufdb.txt", Self::Find), (".udb.txt", Self::Tuning)];
        ends.into_iter().find(|(end, _)| is_plain && name.ends_with(end)).map(|(_, kind)| kind)
    }

    /// The keys and values of the sound lines. A process that is killed may leave half a line, to
    /// which the next one appends.
    pub fn parse(self, text: &[u8]) -> BTreeMap<String, String> {
        let whole = text.lines_with_terminator().filter(|line| line.ends_with(b"\n"));
        let mut all = BTreeMap::new();
        for (problem, solvers) in whole.filter_map(split_line) {
            match self {
                Self::Find => _ = all.insert(problem.into(), solvers.into()),
                Self::Tuning => all.extend(
                    items(solvers)
                        .map(|(solver, values)| (format!("{problem}={solver}"), values.into())),
                ),
            }
        }
        all
    }

    /// The text with these results in place of its own. Its other lines stay as they are.
    pub fn overlay<'a>(
        self,
        text: &[u8],
        results: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Vec<u8> {
        let mut new = BTreeMap::<String, String>::new();
        for (key, value) in results {
            let line = format!("{key}{}{value}", if self == Self::Find { '=' } else { ':' });
            if let Some((problem, solvers)) = split_line(line.as_bytes()) {
                let all = new.entry(problem.into()).or_default();
                all.extend([if all.is_empty() { "" } else { ";" }, solvers]);
            }
        }
        let mut written = Vec::new();
        for line in text.lines() {
            match split_line(line).and_then(|(problem, old)| Some((new.get_mut(problem)?, old))) {
                None => written.extend([line, b"\n"].concat()),
                Some((all, old)) if self == Self::Tuning => {
                    let kept =
                        items(old).filter(|(solver, _)| items(all).all(|it| it.0 != *solver));
                    *all += &String::from_iter(
                        kept.map(|(solver, values)| format!(";{solver}:{values}")),
                    );
                }
                Some(_) => {}
            }
        }
        new.iter().for_each(|(problem, solvers)| {
            written.extend(format!("{problem}={solvers}\n").bytes())
        });
        written
    }
}

fn split_line(line: &[u8]) -> Option<(&str, &str)> {
    let line = line.to_str().ok()?.trim_end_matches(['\r', '\n']).trim_start_matches('\u{feff}');
    let (problem, solvers) = line.split_once('=')?;
    let is_item =
        |item: &str| item.split_once(':').is_some_and(|it| !it.0.is_empty() && !it.1.is_empty());
    let is_sound = !problem.is_empty()
        && !solvers.contains('=')
        && line.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
        && solvers.split(';').all(is_item);
    is_sound.then_some((problem, solvers))
}

fn items(solvers: &str) -> impl Iterator<Item = (&str, &str)> {
    solvers.split(';').filter_map(|item| item.split_once(':'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_name_cannot_leave_the_directory() {
        assert_eq!(Kind::of("batchnorm_gfx90a68.HIP.3_5_1_.udb.txt"), Some(Kind::Tuning));
        for name in
            ["../a.ufdb.txt", "/a.ufdb.txt", "a/b.udb.txt", "a.ufdb.txt.time", "gfx90a68_1.1.0.udb"]
        {
            assert_eq!(Kind::of(name), None, "{name}");
        }
    }

    #[test]
    fn tuning_is_merged_by_solver_and_find_by_problem() {
        let old = b"p=A:1;B:2\r\nnot a line\nq=A:3";
        let tuning = Kind::Tuning
            .overlay(old, [("p=B", "9"), ("p=C", "8"), ("r=A", "7\nx=y:z")].into_iter());
        assert_eq!(tuning.as_bstr(), "not a line\nq=A:3\np=B:9;C:8;A:1\n");
        assert_eq!(
            Kind::Find.overlay(old, [("p", "C:8")].into_iter()).as_bstr(),
            "not a line\nq=A:3\np=C:8\n"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_line_that_was_cut_short_gives_no_value_that_was_not_written(
            kind in prop::sample::select(&[Kind::Find, Kind::Tuning][..]),
            lines in prop::array::uniform2("=[AB]:[0-9]{1,3}(;C:[0-9]{1,3})?\n"),
            cut: prop::sample::Index,
        ) {
            let [first, second] = [format!("p{}", lines[0]), format!("q{}", lines[1])];
            let whole = kind.parse((first.clone() + &second).as_bytes());
            let results = whole.iter().map(|(key, value)| (&**key, &**value));
            prop_assert_eq!(&kind.parse(&kind.overlay(b"", results)), &whole);
            let start = &first[..2 + cut.index(first.len() - 2)];
            for damaged in [start.to_owned(), start.to_owned() + &second] {
                prop_assert!(kind.parse(damaged.as_bytes()).is_empty(), "{damaged}");
            }
        }
    }
}
