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

    /// All the memos that are of this type.
    pub fn memos<T: DeserializeOwned>(&self) -> Result<Vec<T>, Error> {
        let connection = self.connection();
        let mut select = connection.prepare("SELECT value FROM memos")?;
        let all: Vec<String> = select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        Ok(all.iter().filter_map(|json| serde_json::from_str(json).ok()).collect())
    }

    pub fn set_memo(&self, name: Digest, value: &impl Serialize) -> Result<(), Error> {
        let json = serde_json::to_string(value).expect("a memo is plain data");
        self.connection().execute("REPLACE INTO memos VALUES (?, ?)", params![name.0, json])?;
        Ok(())
    }
}
