//! The keys and their finished rows, in a temporary SQLite file so that memory use stays constant.

use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, params};

use super::kern_db::Row;
use super::{Gpu, Key, Miopen, ShardKeys};
use crate::util::Shard;

const TABLES: &str = "PRAGMA journal_mode = OFF;
    CREATE TABLE keys (processor TEXT, name TEXT, args TEXT, captured_for TEXT,
        PRIMARY KEY (processor, name, args, captured_for)) WITHOUT ROWID;
    CREATE TABLE tasks (number INTEGER PRIMARY KEY, gpu INTEGER, name TEXT, args TEXT, cost INTEGER DEFAULT 0);
    CREATE INDEX tasks_by_name ON tasks (gpu, name);
    CREATE TABLE queue (position INTEGER PRIMARY KEY, task INTEGER);
    CREATE TABLE built (task INTEGER PRIMARY KEY, blob BLOB, md5 TEXT, size INTEGER);";

pub struct Worklist(Mutex<Connection>);

/// One key to build for one GPU.
pub struct Task {
    number: i64,
    /// Its position among the GPUs.
    pub gpu: usize,
    pub key: Key,
    /// Whether another task has the same source.
    pub has_siblings: bool,
    /// A relative estimate of its compile time.
    pub cost: u32,
}

impl Worklist {
    pub fn new() -> rusqlite::Result<Self> {
        // SQLite unlinks such a file at once, so that none is left however we end.
        let connection = Connection::open("")?;
        connection.execute_batch(TABLES)?;
        Ok(Self(connection.into()))
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.0.lock()
    }

    fn execute(&self, statement: &str, values: impl rusqlite::Params) -> rusqlite::Result<usize> {
        self.connection().prepare_cached(statement)?.execute(values)
    }

    pub fn add(&self, processor: &str, key: &Key) -> rusqlite::Result<()> {
        let insert = "INSERT OR IGNORE INTO keys VALUES (?, ?, ?, '')";
        self.execute(insert, [processor, &key.name, &key.args]).map(drop)
    }

    /// A captured key can be built only for the XNACK mode that it was captured with.
    pub fn add_captured(&self, gpu: &Gpu, key: &Key) -> rusqlite::Result<()> {
        let insert = "INSERT OR IGNORE INTO keys VALUES (?, ?, ?, ?)";
        self.execute(insert, [&gpu.target.processor, &key.name, &key.args, &gpu.stem()]).map(drop)
    }

    /// Each with its count of keys.
    pub fn processors(&self) -> rusqlite::Result<Vec<(String, u32)>> {
        let connection = self.connection();
        let mut select =
            connection.prepare("SELECT processor, count(*) FROM keys GROUP BY processor")?;
        select.query_map([], |row| row.try_into())?.collect()
    }

    /// Whether the GPU has a key that is in no capture.
    pub fn needs_sources(&self, gpu: &Gpu) -> rusqlite::Result<bool> {
        let select =
            "SELECT EXISTS (SELECT 1 FROM keys WHERE processor = ? AND captured_for IN ('', ?)
            GROUP BY name, args HAVING max(captured_for) = '')";
        self.connection().query_row(select, [&gpu.target.processor, &gpu.stem()], |row| row.get(0))
    }

    /// Makes a task of each key for each GPU with its processor, and returns their count.
    pub fn assign(&self, gpus: &[Gpu], shard: Option<(Shard, &Miopen)>) -> rusqlite::Result<usize> {
        // An assembly kernel's key may name the setting that it is for.
        let insert = "INSERT INTO tasks (gpu, name, args) SELECT DISTINCT ?, name, args FROM keys
                      WHERE processor = ? AND args NOT LIKE ? AND captured_for IN ('', ?) ORDER BY name, args";
        let assign = |(index, gpu): (usize, &Gpu)| {
            let other = if gpu.target.xnack == Some(true) { "%:xnack-" } else { "%:xnack+" };
            self.execute(insert, params![index as i64, gpu.target.processor, other, gpu.stem()])
        };
        let mut count = gpus.iter().enumerate().map(assign).sum::<rusqlite::Result<usize>>()?;
        if let Some((shard, miopen)) = shard {
            let mut shard_keys = ShardKeys::new(miopen);
            for task in self.tasks()? {
                let task = task?;
                if !shard.holds(shard_keys.digest(&task.key, &gpus[task.gpu])) {
                    count -= self.execute("DELETE FROM tasks WHERE number = ?", [task.number])?;
                }
            }
        }
        Ok(count)
    }

    /// In the order of their keys.
    pub fn tasks(&self) -> rusqlite::Result<impl Iterator<Item = rusqlite::Result<Task>>> {
        self.queue("ORDER BY number")
    }

    /// The most expensive first, and the sum of their costs. `cost` is asked once for each source.
    pub fn by_cost<E: From<rusqlite::Error>>(
        &self,
        cost: impl Fn(&Task) -> Result<u32, E>,
    ) -> Result<(impl Iterator<Item = rusqlite::Result<Task>> + Send, u64), E> {
        let mut total = 0;
        for task in self.queue("GROUP BY gpu, name")? {
            let task = task?;
            let cost = cost(&task)?;
            let update = "UPDATE tasks SET cost = ? WHERE gpu = ? AND name = ?";
            let count = self.execute(update, params![cost, task.gpu as i64, task.key.name])?;
            total += u64::from(cost) * count as u64;
        }
        Ok((self.queue("ORDER BY cost DESC, number")?, total))
    }

    /// One queue is read at a time.
    fn queue(
        &self,
        order: &str,
    ) -> rusqlite::Result<impl Iterator<Item = rusqlite::Result<Task>> + Send + use<'_>> {
        self.execute("DELETE FROM queue", [])?;
        let count = self
            .execute(&format!("INSERT INTO queue (task) SELECT number FROM tasks {order}"), [])?;
        Ok((1..=count as i64).map(|position| self.queued(position)))
    }

    fn queued(&self, position: i64) -> rusqlite::Result<Task> {
        let select = "SELECT number, gpu, name, args, cost,
                EXISTS (SELECT 1 FROM tasks WHERE gpu = own.gpu AND name = own.name AND number != own.number)
            FROM queue JOIN tasks AS own ON number = task WHERE position = ?";
        self.connection().prepare_cached(select)?.query_row([position], |row| {
            let (number, gpu, name, args, cost, has_siblings): (_, u32, _, _, _, _) =
                row.try_into()?;
            Ok(Task { number, gpu: gpu as usize, key: Key { name, args }, has_siblings, cost })
        })
    }

    pub fn keep(&self, task: &Task, row: &Row) -> rusqlite::Result<()> {
        self.execute(
            "INSERT INTO built VALUES (?, ?, ?, ?)",
            params![task.number, row.blob, row.md5, row.size],
        )
        .map(drop)
    }

    /// Writes one GPU's rows, or all, in the order of their keys.
    pub(super) fn copy_rows(&self, gpu: Option<usize>, cache: &Connection) -> rusqlite::Result<()> {
        let connection = self.connection();
        let mut select = connection.prepare(
            "SELECT name, args, blob, md5, size FROM built CROSS JOIN tasks ON number = task 
             WHERE gpu = ifnull(?, gpu) ORDER BY task",
        )?;
        select
            .query_map([gpu.map(|gpu| gpu as i64)], Row::read)?
            .try_for_each(|row| row?.write(cache))
    }
}
