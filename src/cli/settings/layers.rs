//! Finds where each setting is given, and notes the first that is wrong.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::file;
use super::name::Name;
use crate::remote::is_url;
use crate::util::Text;

#[derive(Clone, PartialEq)]
pub enum Origin {
    Flag,
    Variable,
    File { path: Text, line: usize },
}

#[derive(Clone)]
pub struct Given {
    pub values: Vec<OsString>,
    pub origin: Origin,
}

#[derive(Default)]
pub struct Layers {
    pub given: BTreeMap<Name, Given>,
    /// With the origin of the value at fault.
    pub problem: Option<(String, Option<Origin>)>,
}

impl Origin {
    /// Such as `--store`, `COMGR_SANDBOX_STORE` or `/etc/comgr-sandbox.toml:3`.
    pub fn of(&self, name: Name) -> String {
        match self {
            Self::Flag => format!("--{}", name.word()),
            Self::Variable => name.variable().into(),
            Self::File { path, line } => format!("{path}:{line}"),
        }
    }
}

fn variable(name: Name) -> Vec<OsString> {
    let value = std::env::var_os(name.variable()).unwrap_or_default();
    // A URL is kept whole, for the message that refuses it.
    let separator = name.separator().filter(|_| !is_url(&value));
    let parts = value.as_bytes().split(|byte| Some(*byte) == separator);
    parts.filter(|part| !part.is_empty()).map(|part| OsStr::from_bytes(part).into()).collect()
}

impl Layers {
    pub fn read(flag: impl Fn(Name) -> Vec<OsString>) -> Self {
        let mut layers = Self::default();
        for name in Name::all() {
            let sources = [(flag(name), Origin::Flag), (variable(name), Origin::Variable)];
            let first = sources.into_iter().find(|(values, _)| !values.is_empty());
            layers.given.extend(first.map(|(values, origin)| (name, Given { values, origin })));
        }
        for path in file::paths().into_iter().filter(|path| path.exists()) {
            for entry in file::read(&path) {
                match entry {
                    Ok(file::Entry { name, line, values }) if !layers.given.contains_key(&name) => {
                        let origin = Origin::File { path: Text::from(&path), line };
                        match values {
                            Ok(values) => _ = layers.given.insert(name, Given { values, origin }),
                            Err(reason) => layers.refuse(name, origin, &reason),
                        }
                    }
                    Ok(_) => {}
                    Err(message) => _ = layers.problem.get_or_insert((message, None)),
                }
            }
        }
        layers
    }

    fn refuse(&mut self, name: Name, origin: Origin, reason: &str) {
        let place = origin.of(name);
        let message = match origin {
            Origin::File { .. } => format!("{place}: {}: {reason}", name.word()),
            _ => format!("{place}: {reason}"),
        };
        // A bad flag stops even `run`.
        if self.problem.is_none() || origin == Origin::Flag {
            self.problem = Some((message, Some(origin)));
        }
    }

    pub fn all<T>(&mut self, name: Name, parse: impl Fn(&OsStr) -> Result<T, String>) -> Vec<T> {
        let Some(Given { values, origin }) = self.given.get(&name).cloned() else {
            return Vec::new();
        };
        let mut parsed = Vec::new();
        for value in values {
            parse(&value).map_or_else(
                |reason| self.refuse(name, origin.clone(), &reason),
                |it| parsed.push(it),
            );
        }
        parsed
    }

    pub fn one<T>(&mut self, name: Name, parse: impl Fn(&OsStr) -> Result<T, String>) -> Option<T> {
        self.all(name, parse).pop()
    }
}
