//! SHA-256 digests, and the contents that they name.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;

use bstr::BStr;
use derive_more::{Debug, Display};
use rusqlite::types::{FromSql, FromSqlResult, ValueRef};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Debug, Display,
)]
#[debug("{self}")]
#[display("{}", hex::encode(_0))]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn of_reader(mut reader: impl Read) -> io::Result<Self> {
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 64 << 10];
        loop {
            match reader.read(&mut buffer) {
                Ok(0) => return Ok(Self(hasher.finalize().into())),
                Ok(length) => hasher.update(&buffer[..length]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Hashes a value's JSON, which is unambiguous.
    pub fn of_value(value: &impl Serialize) -> Self {
        Self::of(&serde_json::to_vec(value).expect("plain data has a JSON form"))
    }

    /// Its first eight bytes, as a number.
    pub fn number(&self) -> u64 {
        u64::from_be_bytes(*self.0.first_chunk().expect("a digest is longer"))
    }

    /// The prefix that is shown to users.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl FromSql for Digest {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        FromSql::column_result(value).map(Self)
    }
}

/// The bytes behind the digests that a job or a record names.
#[derive(Clone, Default)]
pub struct Contents(HashMap<Digest, Arc<[u8]>>);

impl Contents {
    pub fn add(&mut self, bytes: impl Into<Arc<[u8]>>) -> Digest {
        let bytes = bytes.into();
        self.add_hashed(Digest::of(&bytes), bytes)
    }

    /// For bytes whose digest is known.
    pub fn add_hashed(&mut self, digest: Digest, bytes: Arc<[u8]>) -> Digest {
        self.0.insert(digest, bytes);
        digest
    }

    pub fn only(&self, digests: impl Iterator<Item = Digest>) -> Self {
        Self(digests.filter_map(|digest| Some((digest, self.0.get(&digest)?.clone()))).collect())
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().map(|(digest, bytes)| (*digest, bytes.clone())));
    }

    pub fn iter(&self) -> impl Iterator<Item = (Digest, &[u8])> {
        self.0.iter().map(|(digest, bytes)| (*digest, &**bytes))
    }

    pub fn get(&self, digest: &Digest) -> Option<&[u8]> {
        self.0.get(digest).map(|bytes| &**bytes)
    }
}

/// As byte strings, which a binary format copies whole.
impl Serialize for Contents {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(digest, bytes)| (digest, BStr::new(bytes))))
    }
}

/// The digests are trusted, so the bytes must come from this program.
impl<'de> Deserialize<'de> for Contents {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let all = HashMap::<Digest, &[u8]>::deserialize(deserializer)?;
        Ok(Self(all.into_iter().map(|(digest, bytes)| (digest, bytes.into())).collect()))
    }
}
