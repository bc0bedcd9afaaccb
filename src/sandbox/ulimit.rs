//! Resource limits that we inherit from the shell, and cannot raise to a worker's own.

use std::fmt;

use rustix::process::{Resource, getrlimit};

use super::protocol::{MAX_FILE, STACK_SIZE};
use crate::job::{CrashKind, Limits, Size};

#[derive(Clone, Copy, Debug)]
pub struct Ulimit {
    resource: Resource,
    value: Size,
}

impl Ulimit {
    /// The inherited limits that are lower than `limits` or our own settings.
    pub fn below(limits: Limits) -> impl Iterator<Item = Self> {
        let wanted = [
            (Resource::Stack, Size(STACK_SIZE)),
            (Resource::As, limits.memory),
            (Resource::Data, limits.memory),
        ];
        wanted.into_iter().filter_map(|(resource, size)| Self::lower_than(resource, size))
    }

    pub fn on_file_size() -> Option<Self> {
        Self::lower_than(Resource::Fsize, MAX_FILE)
    }

    fn lower_than(resource: Resource, wanted: Size) -> Option<Self> {
        let limit = getrlimit(resource);
        // A worker sets all the others itself, up to the hard limit.
        let value = Size(if resource == Resource::Data { limit.current } else { limit.maximum }?);
        (value < wanted).then_some(Self { resource, value })
    }

    /// Whether running into this limit would end a compile this way.
    pub fn explains(self, kind: CrashKind) -> bool {
        match self.resource {
            Resource::Stack => kind == CrashKind::StackOverflow,
            _ => kind == CrashKind::OutOfMemory,
        }
    }
}

impl fmt::Display for Ulimit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let flag = match self.resource {
            Resource::Stack => 's',
            Resource::As => 'v',
            Resource::Data => 'd',
            _ => 'f',
        };
        write!(f, "this shell's `ulimit -{flag}` of {}", self.value)
    }
}
