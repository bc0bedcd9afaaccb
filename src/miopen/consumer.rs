//! Checks the sources against the MIOpen that will read the cache. A key names no source, so that
//! MIOpen would run whatever it finds there.

use std::path::Path;

use super::sources::identify;
use super::{Error, Miopen, Version};
use crate::job::HipVersion;
use crate::util::{Notice, Text};

/// A build of MIOpen, as a log, a cache's directory or its library shows it.
#[derive(PartialEq)]
pub struct Consumer {
    /// Where it was seen.
    pub place: Text,
    pub version: Version,
    /// The HIP that it was built with.
    pub hip: Option<HipVersion>,
}

enum Finding {
    Mismatch(String),
    Unverified(String),
}

impl Consumer {
    /// If the cache is in a directory that MIOpen has named.
    pub fn of_cache(file: &Path) -> Option<Self> {
        let dir = file.canonicalize().ok()?.parent()?.to_owned();
        let version = Version::parse(dir.file_name()?.to_str()?)?;
        Some(Self { place: dir.into(), version, hip: None })
    }

    pub fn of_library(path: &Path) -> Option<Self> {
        let (version, hip) = identify(path)?;
        Some(Self { place: path.into(), version, hip })
    }
}

impl Miopen {
    /// Refuses a known mismatch unless `allows_mismatch` is set.
    ///
    /// A source tree lacks the full version and the vendor's databases. It takes them from the
    /// `consumers`, and from the library installed with `comgr` if that matches.
    pub fn check_against(
        &mut self,
        consumers: &[Consumer],
        comgr: Option<&Path>,
        allows_mismatch: bool,
        notify: &dyn Fn(Notice),
    ) -> Result<(), Error> {
        self.check_captures()?;
        let mut findings: Vec<_> = consumers.iter().filter_map(|it| self.adopt(it)).collect();
        if self.installed.is_none()
            && let Some(library) = Self::find_installed(comgr)
        {
            let own = Consumer::of_library(&library);
            if consumers.is_empty() {
                findings.extend(own.as_ref().and_then(|own| self.adopt(own)));
            }
            if own.is_none_or(|own| self.difference(&own).is_none()) {
                self.installed = Some(library);
            }
        }
        for finding in findings {
            notify(Notice::Warning(match finding {
                Finding::Mismatch(text) if !allows_mismatch => {
                    return Err(Error::Usage(format!(
                        "{text}; name the right ones with --miopen, or give --allow-mismatch if the cache \
                         is for the latter"
                    )));
                }
                Finding::Mismatch(text) => {
                    format!("{text}; the cache is right only for the latter")
                }
                Finding::Unverified(text) => text,
            }));
        }
        Ok(())
    }

    /// No option allows this: the cache would hold the kernels of both.
    fn check_captures(&self) -> Result<(), Error> {
        let mut builds =
            self.captures.iter().filter_map(|it| Some((&it.path, it.description.miopen.as_ref()?)));
        let Some((first, one)) = builds.next() else { return Ok(()) };
        match builds.find(|(_, other)| (&other.version, other.hip) != (&one.version, one.hip)) {
            Some((second, _)) => Err(Error::Usage(format!(
                "{first} and {second} are of different builds of MIOpen; prewarm each into its own directory"
            ))),
            None => Ok(()),
        }
    }

    fn adopt(&mut self, consumer: &Consumer) -> Option<Finding> {
        let Consumer { place, version, hip } = consumer;
        if let Some(difference) = self.difference(consumer) {
            return Some(Finding::Mismatch(format!(
                "{place} is of MIOpen {version}, but the sources are those of {self}{difference}"
            )));
        }
        let tree = self.tree().filter(|_| !self.is_version_whole)?;
        let unverified = version.commit().filter(|_| tree.commit().is_none()).map(|commit| {
            Finding::Unverified(format!(
                "{place} is of MIOpen's commit {commit}. git does not tell that of {}, so make sure that it is the same",
                Text::from(&self.path)
            ))
        });
        (self.version, self.hip, self.is_version_whole) = (Some(version.clone()), *hip, true);
        unverified
    }

    /// `None` if they match. Otherwise any difference that the version numbers do not show.
    fn difference(&self, Consumer { version, hip, .. }: &Consumer) -> Option<String> {
        let own = self.version.as_ref();
        if own.is_some_and(|own| own.numbers() != version.numbers()) {
            return Some(String::new());
        }
        if let Some((tree, theirs)) = self.tree().zip(version.commit())
            && let Some(head) = tree.commit()
        {
            if !head.starts_with(theirs) && !tree.has_kernels_of(theirs) {
                return Some(format!(" at commit {head:.10}"));
            }
        } else if let Some((own, theirs)) = own.and_then(Version::commit).zip(version.commit())
            && !own.starts_with(theirs)
            && !theirs.starts_with(own)
        {
            return Some(String::new());
        }
        let (own, theirs) = self.hip.zip(*hip)?;
        (!own.is_same_release(theirs)).then(|| format!(", built with HIP {own} and not {theirs}"))
    }
}
