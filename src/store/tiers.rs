//! The tiers behind this host's database: the directory that hosts share, read stores and the remote.

use std::path::{Path, PathBuf};

use super::database::{self, Database};
use super::exchange::Exchange;
use super::index::Found;
use super::remote::Remote;
use super::tier::Tier;
use super::{Error, schema};
use crate::job::{Origin, Record};
use crate::util::Digest;
use crate::util::signing::PublicKey;

/// Which tiers a look-up asks. The remote comes last, so that a local hit makes no request.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Local,
    Remote,
}

#[derive(Default)]
pub struct Tiers {
    /// If the store is shared, the first is its own directory.
    pub(super) others: Vec<OtherStore>,
    pub(super) remote: Option<Remote>,
    /// If there are any, a result from a remote must be signed by one of them.
    pub(super) trusted: Vec<PublicKey>,
}

/// Another store, opened read-only.
pub struct OtherStore {
    pub dir: PathBuf,
    exchange: Exchange,
    pub database: Option<Database>,
    /// Whether its results were compiled for this command, and so are ours to send.
    pub is_delegate: bool,
}

impl OtherStore {
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let file = dir.join(database::FILE);
        let exists = file.try_exists().map_err(Error::Dir)?;
        let database = exists.then(|| schema::open_to_read(&file)).transpose()?;
        Ok(Self { database: database.map(Database::read_only), ..Self::of_bundles(dir) })
    }

    pub fn of_bundles(dir: &Path) -> Self {
        Self {
            dir: dir.into(),
            exchange: Exchange::of_store(dir),
            database: None,
            is_delegate: false,
        }
    }

    pub fn exists(&self) -> bool {
        self.database.is_some() || self.exchange.dir().is_dir()
    }
}

impl Tiers {
    pub fn remote(&self) -> Option<&Remote> {
        self.remote.as_ref()
    }

    /// This also holds for a result that was copied here earlier, under other settings.
    pub fn trusts(&self, record: &Record) -> bool {
        record.origin.is_none_or(|origin| self.trusts_origin(origin))
    }

    pub(super) fn trusts_origin(&self, origin: Origin) -> bool {
        self.trusted.is_empty() || self.trusted.iter().any(|key| origin == Origin::SignedBy(*key))
    }

    /// Whether the remote has answered this direct key with a result that no trusted key has signed.
    pub fn has_fetched_untrusted(&self, key: Digest) -> bool {
        !self.trusted.is_empty()
            && self.remote().is_some_and(|remote| remote.has_asked_for(key))
            && self.by_direct_key(key, Reach::Remote).any(|found| !self.trusts(&found.record))
    }

    /// Each with whether it is a delegate.
    fn within(&self, reach: Reach) -> impl Iterator<Item = (&dyn Tier, bool)> {
        let local = self.others.iter().filter(move |_| reach == Reach::Local).flat_map(|other| {
            let database = other.database.iter().map(|it| it as &dyn Tier);
            [&other.exchange as &dyn Tier]
                .into_iter()
                .chain(database)
                .map(|it| (it, other.is_delegate))
        });
        let remote = self.remote.iter().filter(move |_| reach == Reach::Remote);
        local.chain(remote.map(|it| (it as &dyn Tier, false)))
    }

    pub fn by_direct_key(&self, key: Digest, reach: Reach) -> impl Iterator<Item = Found<'_>> {
        self.within(reach).flat_map(move |(tier, is_delegate)| {
            tier.by_direct_key(key).map(move |found| found.delegated_if(is_delegate))
        })
    }

    pub(super) fn by_ir_key(&self, key: Digest, reach: Reach) -> impl Iterator<Item = Found<'_>> {
        self.within(reach).flat_map(move |(tier, _)| tier.by_ir_key(key))
    }
}
