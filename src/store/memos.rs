//! Cached values that are slow to compute and safe to lose.

use std::marker::PhantomData;

use rusqlite::{Connection, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Error;
use super::database::Database;
use crate::util::Digest;

/// The oldest memos beyond these are deleted.
const MAX_MEMOS: i64 = 8192;

/// A kind of memo, with the type of its values.
pub struct MemoKind<T>(&'static str, PhantomData<fn() -> T>);

impl<T: DeserializeOwned> MemoKind<T> {
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }

    pub(super) fn all(self, database: &Database) -> Result<Vec<T>, Error> {
        let rows: Vec<(String,)> =
            database.rows("SELECT value FROM memos WHERE kind = ?", [self.0])?;
        Ok(rows.iter().filter_map(|(json,)| serde_json::from_str(json).ok()).collect())
    }
}

/// One memo, which may not be set yet.
pub struct Memo<'a, T> {
    database: &'a Database,
    kind: MemoKind<T>,
    name: Digest,
}

impl<'a, T: Serialize + DeserializeOwned> Memo<'a, T> {
    pub(super) fn new(database: &'a Database, kind: MemoKind<T>, name: &impl Serialize) -> Self {
        Self { database, kind, name: Digest::of_value(name) }
    }

    pub fn get(&self) -> Result<Option<T>, Error> {
        let select = "SELECT value FROM memos WHERE kind = ? AND name = ?";
        let rows: Vec<(String,)> =
            self.database.tolerating(|| self.database.rows(select, (self.kind.0, self.name.0)))?;
        Ok(rows.first().and_then(|(json,)| serde_json::from_str(json).ok()))
    }

    pub fn set(&self, value: &T) -> Result<(), Error> {
        self.write("REPLACE", value).map(drop)
    }

    /// The value if there is one; otherwise sets it. Of several callers at once, only one gets none.
    pub fn get_or_set(&self, value: &T) -> Result<Option<T>, Error> {
        match self.get()? {
            None if !self.write("IGNORE", value)? => self.get(),
            known => Ok(known),
        }
    }

    /// Computes the value unless a `is_current` one is known. Never waits for a writer, and never fails.
    pub fn or_compute(
        &self,
        is_current: impl Fn(&T) -> bool,
        compute: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        self.get().ok().flatten().filter(is_current).or_else(|| {
            let value = compute()?;
            self.database.write_if_idle(|writer| self.insert(writer, "REPLACE", &value).map(drop));
            Some(value)
        })
    }

    fn write(&self, on_conflict: &str, value: &T) -> Result<bool, Error> {
        let database = self.database;
        database
            .tolerating(|| Ok(self.insert(&*database.writer_unless_busy()?, on_conflict, value)?))
    }

    fn insert(&self, writer: &Connection, on_conflict: &str, value: &T) -> rusqlite::Result<bool> {
        let json = serde_json::to_string(value).expect("a memo is plain data");
        let insert = format!("INSERT OR {on_conflict} INTO memos VALUES (NULL, ?, ?, ?)");
        let is_added = writer.execute(&insert, params![self.kind.0, self.name.0, json])? > 0;
        let newest = writer.last_insert_rowid();
        if is_added && newest > MAX_MEMOS {
            writer.execute("DELETE FROM memos WHERE number <= ?", [newest - MAX_MEMOS])?;
        }
        Ok(is_added)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_apart_and_the_oldest_memos_go() {
        let dir = tempfile::tempdir().unwrap();
        let database = Database::new(dir.path(), Default::default(), |_, _| 0).unwrap();
        database.connect().unwrap();
        let memo = |kind, name: i64| Memo::<i64>::new(&database, MemoKind::new(kind), &name);
        (0..MAX_MEMOS + 2).for_each(|name| memo("a", name).set(&name).unwrap());
        let found = [memo("a", 1), memo("a", 2), memo("b", 2)].map(|it| it.get().unwrap());
        assert_eq!(found, [None, Some(2), None]);
    }
}
