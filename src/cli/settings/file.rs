//! Reads the settings in a TOML file. A message names the line, and never quotes it: it may hold a password.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use super::name::Name;
use super::values::{anchored, is_path};
use crate::toolchain::path_variable;
use crate::util::Text;
use crate::util::lines::read_text;

const SITE_FILE: &str = "/etc/comgr-sandbox.toml";
const MAX_SIZE: u64 = 1 << 20;
/// The per-user server reads the files too, and the interposer passes it no others.
const VARIABLES: [&str; 5] = ["HOME", "USER", "TMPDIR", "XDG_CACHE_HOME", "SLURM_JOB_ID"];

pub struct Entry {
    pub name: Name,
    pub line: usize,
    /// With paths expanded and absolute, or what is wrong with them.
    pub values: Result<Vec<OsString>, String>,
}

/// The user's, and then the site's. They need not exist.
pub fn paths() -> Vec<PathBuf> {
    let named = path_variable("XDG_CONFIG_HOME").filter(|dir| dir.is_absolute());
    let dir = named.or_else(|| Some(path_variable("HOME")?.join(".config")));
    dir.map(|dir| dir.join("comgr-sandbox/config.toml"))
        .into_iter()
        .chain([SITE_FILE.into()])
        .collect()
}

/// In the file's order. An error is a whole message.
pub fn read(path: &Path) -> Vec<Result<Entry, String>> {
    match read_text(path, MAX_SIZE) {
        Ok(text) => parse(&text, path),
        Err(error) => vec![Err(format!("cannot read {}: {error}", Text::from(path)))],
    }
}

fn parse(text: &str, path: &Path) -> Vec<Result<Entry, String>> {
    let line_at = |offset| text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
    let at = |offset, what: &str| {
        format!("{}:{}: {}", Text::from(path), line_at(offset), Text::from(what))
    };
    let mut table = match DeTable::parse(text) {
        Ok(table) => Vec::from_iter(table.into_inner()),
        Err(error) => {
            return vec![Err(at(error.span().unwrap_or_default().start, error.message()))];
        }
    };
    table.sort_by_key(|(key, _)| key.span().start);
    let mut seen = Vec::new();
    let entry = |(key, value): (toml::Spanned<std::borrow::Cow<str>>, toml::Spanned<DeValue>)| {
        let (start, word) = (key.span().start, key.get_ref());
        let Some(name) = Name::all().find(|name| name.word() == word.replace('_', "-")) else {
            let word = String::from_iter(word.chars().take(40));
            return Err(at(
                start,
                &format!("unknown setting `{word}`; `comgr-sandbox config --help` lists them"),
            ));
        };
        if seen.contains(&name) {
            return Err(at(start, &format!("`{}` is set twice", name.word())));
        }
        seen.push(name);
        let expand = |word: String| expanded(name, word, path.parent());
        let values =
            words(name, value.get_ref()).and_then(|it| it.into_iter().map(expand).collect());
        Ok(Entry { name, line: line_at(start), values })
    };
    table.into_iter().map(entry).collect()
}

fn words(name: Name, value: &DeValue) -> Result<Vec<String>, String> {
    let word = |value: &DeValue| match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(number.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        DeValue::Boolean(is_on) => Ok(is_on.to_string()),
        other => Err(format!("expected one value, and found a TOML {}", other.type_str())),
    };
    match value {
        // It could mean to trust nobody, or everybody.
        DeValue::Array(keys) if name == Name::Trust && keys.is_empty() => {
            Err("give at least one key".into())
        }
        DeValue::Array(all) if name.separator().is_some() => {
            all.iter().map(|it| word(it.get_ref())).collect()
        }
        one => Ok(vec![word(one)?]),
    }
}

/// A path may have `~` and variables, and is relative to the file's directory.
fn expanded(name: Name, word: String, dir: Option<&Path>) -> Result<OsString, String> {
    if !is_path(name, word.as_ref()) {
        return Ok(word.into());
    }
    let variable = |name: &str| match VARIABLES.contains(&name) {
        true => std::env::var(name).map(Some).map_err(|_| format!("${name} is not set")),
        false => Err(format!("a path may use only ${}", VARIABLES.join(", $"))),
    };
    let path = shellexpand::full_with_context(&word, || std::env::var("HOME").ok(), variable)
        .map_err(|error| error.cause)?;
    Ok(anchored(name, (*path).as_ref(), dir))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn parsed(text: &str) -> Vec<String> {
        let shown = |entry: Result<Entry, String>| match entry {
            Ok(Entry { name, line, values }) => format!("{line} {} {values:?}", name.word()),
            Err(message) => message,
        };
        parse(text, "/site/c.toml".as_ref()).into_iter().map(shown).collect()
    }

    #[test]
    fn each_setting_has_its_line_and_paths_are_taken_from_the_files_directory() {
        let text = "# site\r\ntimeout = 1_200\r\nread_store = [\r\n  'a', '/b/']\r\nremote = 's3://b/$x'\r\nstore = []";
        let expected = [
            r#"2 timeout Ok(["1200"])"#,
            r#"3 read-store Ok(["/site/a", "/b"])"#,
            r#"5 remote Ok(["s3://b/$x"])"#,
            r#"6 store Err("expected one value, and found a TOML array")"#,
        ];
        assert_eq!(parsed(text), expected);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_message_names_a_line_and_never_a_password(around in prop::array::uniform2("[\"'\n=\\[ é\\\\]{0,3}")) {
            let text = format!("remote ={}https://me:SECRET@host{}", around[0], around[1]);
            for message in parse(&text, "c.toml".as_ref()).into_iter().filter_map(Result::err) {
                prop_assert!(message.starts_with("c.toml:") && !message.contains("SECRET"), "{message}");
            }
        }
    }
}
