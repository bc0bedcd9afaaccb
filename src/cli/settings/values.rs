//! Parses the value of each kind of setting. No message repeats a value that may be a secret.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::name::Name;
use crate::job::{Limits, Size};
use crate::remote::{Location, is_url, lacks_scheme};
use crate::util::Text;
use crate::util::lines::read_text;
use crate::util::signing::{BadKey, PublicKey, SigningKey};

const MAX_KEY_FILE: u64 = 4 << 10;
const NO_REMOTE: [&str; 4] = ["", "off", "none", "false"];

type Parsed<T> = Result<T, String>;

pub fn is_path(name: Name, value: &OsStr) -> bool {
    let text = value.to_string_lossy();
    !text.is_empty()
        && !is_url(value)
        && match name {
            Name::Comgr | Name::Store | Name::ReadStore => true,
            Name::SignKey | Name::Trust => !PublicKey::is_meant_by(&text),
            Name::Remote => !NO_REMOTE.contains(&&*text) && !lacks_scheme(value),
            Name::DebugLog => text != "-",
            _ => false,
        }
}

/// Makes a path absolute, from `dir` or else from the working directory.
pub fn anchored(name: Name, value: &OsStr, dir: Option<&Path>) -> OsString {
    let path = dir.unwrap_or(Path::new("")).join(value);
    let absolute = is_path(name, value).then(|| std::path::absolute(path).ok()).flatten();
    absolute.map_or(value.into(), |path| path.components().collect::<PathBuf>().into())
}

pub fn path(value: &OsStr) -> Parsed<PathBuf> {
    Some(value.into()).filter(|_| !value.is_empty()).ok_or("the value is empty".into())
}

pub fn store(value: &OsStr) -> Parsed<PathBuf> {
    match is_url(value) {
        true => Err("expected a directory; give a URL as --remote".into()),
        false => path(value),
    }
}

pub fn location(value: &OsStr) -> Parsed<Option<Location>> {
    let is_used = !NO_REMOTE.iter().any(|it| value == *it);
    is_used.then(|| Location::parse(value)).transpose().map_err(|error| error.to_string())
}

pub fn switch(value: &OsStr) -> Parsed<bool> {
    match &*value.to_string_lossy().trim().to_lowercase() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err(invalid(value, "expected true or false")),
    }
}

pub fn size(value: &OsStr) -> Parsed<Size> {
    value.to_string_lossy().parse().map_err(|error| invalid(value, error))
}

pub fn nonzero_size(value: &OsStr) -> Parsed<Size> {
    size(value)
        .ok()
        .filter(|size| *size > Size(0))
        .ok_or(invalid(value, "expected a size such as 512M or 4G"))
}

pub fn time(value: &OsStr) -> Parsed<Duration> {
    seconds(&value.to_string_lossy()).map_err(|error| invalid(value, error))
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| *seconds > 0.0 && *seconds <= Limits::MAX_TIME.as_secs_f64());
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a number of seconds above 0, and at most a billion")
}

fn invalid(value: &OsStr, reason: impl std::fmt::Display) -> String {
    format!("invalid value '{}': {reason}", Text::from(value.to_owned()))
}

fn key_file<K: std::str::FromStr<Err = BadKey>>(value: &OsStr) -> Parsed<K> {
    let name = Text::from(value.to_owned());
    let text = read_text(name.as_path(), MAX_KEY_FILE)
        .map_err(|error| format!("cannot read {name}: {error}"))?;
    text.parse().map_err(|error| format!("{name}: {error}"))
}

pub fn sign_key(value: &OsStr, is_needed: bool) -> Parsed<Option<SigningKey>> {
    match !is_path(Name::SignKey, value) {
        true => {
            Err("expected the name of the file that `cache keygen` wrote, and not a key".into())
        }
        false => is_needed.then(|| key_file(value)).transpose(),
    }
}

/// The key itself, or a file that holds it.
pub fn public_key(value: &OsStr) -> Parsed<PublicKey> {
    let text = value.to_string_lossy();
    if Path::new(value).exists() {
        key_file(value)
    } else if PublicKey::is_meant_by(&text) {
        text.parse().map_err(|error: BadKey| error.to_string())
    } else {
        Err(format!("there is no such file; {}", BadKey::NotPublic))
    }
}
