//! Makes requests, stops asking a remote that fails, and reports its faults.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Settings;
use super::backend::{Backend, Error};
use super::directory::Directory;
use super::http::Http;
use super::location::Location;
use super::s3::S3;
use crate::util::{Digest, Text};

/// Each failure in a row doubles the pause.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
pub const MAX_PAUSE: Duration = Duration::from_secs(60);

/// Called for each fault, and given a warning for the first.
pub type Report = Box<dyn Fn(Option<String>) + Send + Sync>;

pub struct Connection {
    pub settings: Settings,
    /// Made by the first request, since finding credentials may take long.
    backend: OnceLock<Result<Box<dyn Backend>, Error>>,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    /// `None` once the command has finished.
    report: Option<Report>,
    /// Its start and its length.
    pause: Option<(Instant, Duration)>,
    /// The first of the faults that have come close together, and the time of the last.
    trouble: Option<(String, Instant)>,
}

/// The fault has been reported.
pub struct Failed;

impl Health {
    fn is_paused(&self) -> bool {
        self.pause.is_some_and(|(start, length)| start.elapsed() < length)
    }
}

impl Connection {
    pub fn new(settings: Settings, report: Report) -> Self {
        let health = Health { report: Some(report), ..Health::default() }.into();
        Self { settings, backend: OnceLock::new(), health }
    }

    pub fn is_paused(&self) -> bool {
        self.health.lock().is_paused()
    }

    pub fn get(&self, name: Digest) -> Result<Option<Vec<u8>>, Failed> {
        if self.is_paused() {
            return Err(Failed);
        }
        let answer = self.request(|backend| backend.get(name));
        let mut health = self.health.lock();
        match &answer {
            Ok(_) | Err(Error::Object(_)) => health.pause = None,
            // Another thread has just reported it.
            Err(_) if health.is_paused() => return Err(Failed),
            Err(_) => {
                let length = health.pause.map_or(FIRST_PAUSE, |(_, last)| MAX_PAUSE.min(2 * last));
                health.pause = Some((Instant::now(), length));
            }
        }
        drop(health);
        answer.or_else(|error| {
            self.fault(format!("cannot be read, so jobs are compiled here: {error}"));
            if matches!(error, Error::Object(_)) { Ok(None) } else { Err(Failed) }
        })
    }

    pub fn put(&self, name: Digest, bytes: &[u8]) -> Result<(), Failed> {
        if self.is_paused() {
            return Err(Failed);
        }
        self.request(|backend| backend.put(name, bytes)).map_err(|error| {
            self.fault(format!("cannot be written, so results stay here: {error}"));
            Failed
        })
    }

    fn request<T>(&self, ask: impl Fn(&dyn Backend) -> Result<T, Error>) -> Result<T, Error> {
        let backend = self.backend.get_or_init(|| self.open()).as_deref().map_err(Error::clone)?;
        match ask(backend) {
            Err(Error::Connection(_)) => ask(backend),
            other => other,
        }
    }

    fn open(&self) -> Result<Box<dyn Backend>, Error> {
        Ok(match &self.settings.location {
            Location::Directory(path) => Box::new(Directory {
                path: path.as_path().into(),
                must_exist: self.settings.is_read_only,
            }),
            Location::Http { url, login } => {
                Box::new(Http::new(url, login.as_ref(), self.settings.token.as_ref()))
            }
            Location::S3(bucket) => Box::new(S3::new(bucket)?),
        })
    }

    /// `what` completes a sentence about the remote.
    pub fn fault(&self, what: impl Into<Text>) {
        let text = format!("the remote store {} {}", self.settings.location, what.into());
        tracing::debug!("{text}");
        let mut health = self.health.lock();
        let is_first = health.trouble.is_none();
        health.report.iter().for_each(|report| report(is_first.then(|| text.clone())));
        let earlier = health.trouble.take().filter(|(_, last)| last.elapsed() < MAX_PAUSE);
        health.trouble = Some((earlier.map_or(text, |(first, _)| first), Instant::now()));
    }

    /// A warning, if there has been a fault lately.
    pub fn trouble(&self) -> Option<String> {
        let trouble = self.health.lock().trouble.clone();
        trouble.filter(|(_, last)| last.elapsed() < MAX_PAUSE).map(|(text, _)| text)
    }

    /// Requests that are still under way then end in silence.
    pub fn stop_reporting(&self) {
        self.health.lock().report = None;
    }
}
