//! Logs written with `MIOPEN_LOG_LEVEL=6`, and any text with `MIOpenDriver` command lines.

use bstr::{ByteSlice, Finder};

use super::Reader;
use crate::clang::options::takes_separate_value;
use crate::job::{HipVersion, Target};
use crate::miopen::{Consumer, Error, Gpu, Key, Version};
use crate::util::lines::{Line, Stream};

pub const ADVICE: &str = "use `capture`, or run the program with MIOPEN_LOG_LEVEL=6 and MIOPEN_USER_DB_PATH set to an empty directory, and keep its stderr";
const KEY_MARK: &str = " binary for: ";
const NAMED_TORN_LINES: usize = 5;
/// Runs of several versions may have been appended to one log.
const MAX_WRITERS: usize = 8;

#[derive(Debug, PartialEq)]
enum Fact {
    Key(Key),
    Torn,
    Device(Target),
    File(Gpu),
    Version(Version, Option<HipVersion>),
}

impl Reader<'_> {
    pub(super) fn log(&mut self, stream: Stream) -> Result<(), Error> {
        let marks = ["binary for", "device name", ".ukdb", "MIOpen version"].map(Finder::new);
        let encoding_hint = stream.encoding_hint();
        let mut is_miopens = false;
        let mut is_detailed = false;
        let mut is_of_windows = false;
        let mut has_user_find_db = false;
        let mut began_without_it = false;
        let user_find_db = Finder::new(".ufdb");
        let mut torn = 0_u64;
        let mut torn_lines = Vec::new();
        self.each_line(stream, |reader, line| {
            reader.remarks.driver_lines.add(&line, &reader.path);
            is_miopens = is_miopens || line.text.contains_str("MIOpen");
            is_detailed = is_detailed || (is_miopens && line.text.contains_str("Info2"));
            if user_find_db.find(line.text).is_some() {
                has_user_find_db |= line.text.contains_str("Looking for key");
                began_without_it |= line.text.contains_str("File is unreadable");
            }
            if !marks.iter().any(|mark| mark.find(line.text).is_some()) {
                return Ok(());
            }
            for fact in facts(&line) {
                match fact {
                    Fact::Key(key) if reader.take(&key)? => {
                        is_of_windows |= key.name.ends_with(".obj")
                    }
                    Fact::Key(_) | Fact::Torn => {
                        torn += 1;
                        torn_lines.extend(
                            (torn_lines.len() < NAMED_TORN_LINES).then(|| line.number.to_string()),
                        );
                    }
                    Fact::Device(target) => reader.seen_gpus.add(target, None),
                    Fact::File(gpu) => reader.seen_gpus.add(gpu.target, gpu.cus),
                    Fact::Version(version, hip) => {
                        let writer = Consumer { place: reader.path.clone(), version, hip };
                        let writers = &mut reader.remarks.writers;
                        if writers.len() < MAX_WRITERS && !writers.contains(&writer) {
                            writers.push(writer);
                        }
                    }
                }
            }
            Ok(())
        })?;
        self.remarks.driver_lines.finish();
        let more = torn - torn_lines.len() as u64;
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        let places = format!("line {}{more}", torn_lines.join(", "));
        match self.keys {
            0 if !self.remarks.driver_lines.is_empty() => Ok(()),
            0 if torn > 0 => Err(self.bad(format!("has keys only on lines that are torn or cut off: {places}"))),
            0 if is_detailed => Err(self.bad(
                "shows no kernel being loaded; did the program get that far, and is MIOPEN_DISABLE_CACHE unset?",
            )),
            0 if is_miopens => Err(self.bad(format!("was logged at too low a level to hold keys; {ADVICE}"))),
            0 => Err(match encoding_hint {
                Some(hint) => self.bad(hint),
                None => self.bad(format!("is not a MIOpen log, a capture, a kernel cache, a manifest or a list of MIOpenDriver lines; {ADVICE}")),
            }),
            _ => {
                if torn > 0 {
                    self.warn(format!("leaving out what is torn or cut off: {places}"));
                }
                if is_of_windows {
                    self.warn("it is from Windows, whose keys no MIOpen on Linux asks for; such a cache has not been tried on Windows");
                }
                if has_user_find_db && !began_without_it {
                    self.warn(
                        "MIOpen had a find-db from earlier runs, so it loaded fewer kernels than a new machine \
                         will; to get them all, log with MIOPEN_USER_DB_PATH set to an empty directory",
                    );
                }
                Ok(())
            }
        }
    }
}

/// One rank's message may land in the middle of another's, which tears only the first.
fn facts(line: &Line) -> Vec<Fact> {
    let text = line.plain();
    let mut messages = text.split("MIOpen(").peekable();
    let mut facts = Vec::new();
    while let Some(message) = messages.next() {
        let message = message.trim_end();
        let is_last = messages.peek().is_none();
        let after = |mark| message.split_once(mark).map(|(_, rest)| rest).filter(|_| is_last);
        if let Some((_, rest)) = message.split_once(KEY_MARK) {
            // An assembly kernel's key may end in features, so truncation cannot be detected there.
            let is_whole =
                |key: &Key| is_last && (line.is_ended || !key.source_name().ends_with(".s"));
            facts.push(key(rest).filter(is_whole).map_or(Fact::Torn, Fact::Key));
        } else if let Some(name) = after("Raw device name: ").filter(|_| line.is_ended) {
            facts.extend(name.parse().ok().map(Fact::Device));
        } else if let Some(version) = after("MIOpen version ").filter(|_| line.is_ended) {
            let hip = after("HIP version ").and_then(HipVersion::within);
            facts.extend(Version::parse(version).map(|version| Fact::Version(version, hip)));
        } else if let Some((path, _)) = message.split_once(".ukdb") {
            facts.extend(
                path.rsplit(['/', '\\', '"', ' '])
                    .next()
                    .and_then(Gpu::from_file_name)
                    .map(Fact::File),
            );
        }
    }
    facts
}

/// `"name"; args: …`, or the same without quotes.
fn key(text: &str) -> Option<Key> {
    // Older releases log the source's name, and not the key's.
    if let Some((source, args)) = text.split_once(" ;args:") {
        return key(&format!("{source}.o; args:{args}"));
    }
    let (name, args) = text.split_once("; args:")?;
    let name = name.strip_prefix('"').and_then(|name| name.strip_suffix('"')).unwrap_or(name);
    let key = Key { name: name.into(), args: args.strip_prefix(' ').unwrap_or(args).into() };
    let is_name = key.names_an_object()
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c));
    let mut expects_value = false;
    let is_option = |word: &str| {
        let fits = expects_value || word.starts_with('-');
        expects_value = !expects_value && takes_separate_value(word.as_bytes());
        fits && word.chars().all(|c| c.is_ascii_graphic() && !"[]|;'".contains(c))
    };
    let is_one_message =
        args.matches("-mcpu=").count() <= 2 && args.split_whitespace().all(is_option);
    (key.is_generated() || (is_name && is_one_message)).then_some(key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const LEAD: &str = "MIOpen(HIP): Info2 [LoadBinary] Loading binary for: ";

    fn keys(text: &str, is_ended: bool) -> Vec<Key> {
        let whole = |fact| match fact {
            Fact::Key(key) if key.target().is_some() => Some(key),
            _ => None,
        };
        facts(&Line { text: text.as_bytes(), number: 1, is_ended })
            .into_iter()
            .filter_map(whole)
            .collect()
    }

    fn any_key() -> impl Strategy<Value = Key> {
        let args = "( {0,2}-D[A-Z]{1,3}=[0-9]{1,2}| -mllvm -a){0,4} -mcpu=gfx(90a|906|1030|1100)";
        ("[a-zA-Z_]{1,6}\\.(cl|cpp|s)\\.o", args).prop_map(|(name, args)| Key { name, args })
    }

    fn message(key: &Key) -> String {
        format!("{LEAD}\"{}\"; args: {}", key.name, key.args)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_key_survives_every_wrapping(key in any_key(), prefix in "(\\[rank3\\]:| 12: |2025-01-02T03:04:05Z |)") {
            let text = prefix + &message(&key);
            let docker = serde_json::json!({ "log": text.clone() + "\r\n" }).to_string();
            for line in [&text, &text.replace('"', ""), &format!("\x1b[31m{text}\x1b[0m"), &docker] {
                prop_assert_eq!(keys(line, true), [key.clone()]);
            }
        }

        #[test]
        fn a_torn_line_gives_no_key(key in any_key(), other in any_key(), at: prop::sample::Index) {
            let text = message(&key);
            let (head, tail) = text.split_at(at.index(text.len()));
            prop_assert_eq!(keys(head, false), []);
            prop_assert_eq!(keys(&(head.to_owned() + &message(&other)), true), [other]);
            let interrupted = keys(&format!("{head}Epoch 3: 40%|## |{tail}"), true);
            prop_assert!(interrupted.iter().all(|found| *found == key));
        }
    }
}
