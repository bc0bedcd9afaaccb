//! Values that are slow to work out, and harmless to lose.

use rusqlite::{OptionalExtension, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Store};
use crate::job::Digest;

impl Store {
    pub fn memo<T: DeserializeOwned>(&self, name: Digest) -> Result<Option<T>, Error> {
        let select = "SELECT value FROM memos WHERE name = ?";
        let json: Option<String> =
            self.connection().query_row(select, [name.0], |row| row.get(0)).optional()?;
        Ok(json.and_then(|json| serde_json::from_str(&json).ok()))
    }

    pub fn set_memo(&self, name: Digest, value: &impl Serialize) -> Result<(), Error> {
        let json = serde_json::to_string(value).expect("a memo is plain data");
        self.connection().execute("REPLACE INTO memos VALUES (?, ?)", params![name.0, json])?;
        Ok(())
    }
}
