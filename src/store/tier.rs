//! What every place that shares results with this host's database can do.

use std::io;

use super::database::Database;
use super::index::{self, Found};
use super::jobs::Jobs;
use crate::job::Record;
use crate::util::{Contents, Digest};

pub type Results<'a> = Box<dyn Iterator<Item = Found<'a>> + 'a>;

/// A tier may be damaged or in use, which only makes a miss. Callers check all that it returns.
pub trait Tier {
    fn by_direct_key(&self, key: Digest) -> Results<'_>;

    fn by_ir_key(&self, key: Digest) -> Results<'_>;

    /// `written` has the outputs and the logs. A tier that is only read ignores them.
    fn offer(&self, _record: &Record, _written: &Contents) -> io::Result<()> {
        Ok(())
    }
}

/// Another store's database.
impl Tier for Database {
    fn by_direct_key(&self, key: Digest) -> Results<'_> {
        let candidates = Jobs(self).candidates(key).unwrap_or_default().into_iter();
        Box::new(candidates.filter(|it| it.succeeded).filter_map(|it| index::load(self, it.record)))
    }

    fn by_ir_key(&self, key: Digest) -> Results<'_> {
        Box::new(index::find(self, key).into_iter().flatten())
    }
}
