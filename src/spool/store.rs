//! Opens the database, and manages its space and its write-ahead log. Every call here blocks.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, Transaction, TransactionBehavior};
use rustix::fs::{FlockOperation, flock, fstatvfs};

use super::error::Error;
use super::owner::{self, Owner};

const FILE: &str = "spool.db";
const LOG: &str = "spool.db-wal";
/// A process that finds damage makes this empty file, to tell the other processes.
const DAMAGED: &str = "damaged";
const APPLICATION_ID: i64 = i32::from_be_bytes(*b"nfan") as i64;
const VERSION: i64 = 1;
const PAGE: u64 = 4096;

/// Up to this many bytes of the disk are left free, because finishing a job also needs writes.
const RESERVE: u64 = 16 << 20;

/// A write tries for the lock at this interval, and at most this many times.
const LOCK_PAUSE: Duration = Duration::from_micros(500);
const LOCK_TRIES: i32 = 10_000;

#[derive(Clone, Debug)]
pub struct SpoolOptions {
    pub directory: PathBuf,
    pub max_size: u64,
    pub keep: Duration,
}

pub struct Store {
    pub(super) db: Connection,
    pub(super) owner: Owner,
    pub(super) options: SpoolOptions,
    pub(super) reserve: u64,
    directory: File,
}

/// Returns the time in the spool's unit: milliseconds since 1970.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

impl Store {
    /// Writes nothing to a database that is not a whole spool of a known version.
    pub fn open(options: &SpoolOptions) -> Result<Self, Error> {
        let directory = File::open(&options.directory)?;
        flock(&directory, FlockOperation::LockExclusive)?;

        let path = options.directory.join(FILE);
        owner::open_private(&path)?;
        let db = Connection::open(path)?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, log_size(options) > 0)?;
        db.busy_handler(Some(wait_for_lock))?;
        verify(&db, &options.directory)?;
        let _ = fs::remove_file(options.directory.join(DAMAGED));
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;

        let disk = fstatvfs(&directory)?;
        let reserve = RESERVE.min(disk.f_blocks * disk.f_frsize / 8);
        let log_pages = (reserve / 2).min(options.max_size / 4).div_ceil(PAGE);
        db.set_prepared_statement_cache_capacity(32);
        db.execute_batch(&format!(
            "PRAGMA page_size = {PAGE}; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
             PRAGMA wal_autocheckpoint = {log_pages}; PRAGMA secure_delete = ON;
             PRAGMA temp_store = MEMORY"
        ))?;

        let transaction = Transaction::new_unchecked(&db, TransactionBehavior::Immediate)?;
        if pragma(&db, "user_version")? == 0 {
            db.execute_batch(include_str!("schema.sql"))?;
            db.pragma_update(None, "application_id", APPLICATION_ID)?;
            db.pragma_update(None, "user_version", VERSION)?;
        }
        let owner = Owner::register(&db, &options.directory)?;
        transaction.commit()?;

        flock(&directory, FlockOperation::Unlock)?;
        Ok(Self { db, owner, options: options.clone(), reserve, directory })
    }

    /// Closes a database that has turned out to be damaged, with no further write by any process.
    pub fn abandon(self) {
        let _ = self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        let _ = owner::open_private(&self.options.directory.join(DAMAGED));
    }

    /// Fails if another process has abandoned the database.
    pub fn check_others(&self) -> Result<(), Error> {
        match self.options.directory.join(DAMAGED).exists() {
            true => Err(Error::Damaged("another worker has found it so".into())),
            false => Ok(()),
        }
    }

    /// Runs `work` in one transaction, which survives a crash of this process but maybe not a power
    /// cut.
    pub(super) fn write<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        let written = work().and_then(|output| Ok(transaction.commit().map(|()| output)?));
        // A failed write takes room in the log. If only its sync failed, a crash would even commit it.
        if written.as_ref().is_err_and(|error| !error.is_fatal()) {
            let _ = self.empty_log();
        }
        written
    }

    /// Runs `work` in one transaction, which is on the disk when this returns.
    pub(super) fn write_synced<T>(
        &self,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.db.pragma_update(None, "synchronous", "FULL")?;
        let written = self.write(work);
        // No later error may hide a commit.
        let _ = self.db.pragma_update(None, "synchronous", "NORMAL");
        written
    }

    /// Returns the bytes that may be added before `max_size` is reached, and before the disk is full.
    pub(super) fn room(&self) -> Result<[u64; 2], Error> {
        let bytes = |name| pragma(&self.db, name).map(|pages| pages as u64 * PAGE);
        let used = bytes("page_count")? - bytes("freelist_count")?;

        let (disk, file) = (fstatvfs(&self.directory)?, self.options.directory.join(FILE));
        let available = disk.f_bavail * disk.f_frsize + fs::metadata(file)?.len();
        // Everything is written twice, because it goes to the log first.
        Ok([
            self.options.max_size.saturating_sub(used),
            available.saturating_sub(used + self.reserve) / 2,
        ])
    }

    /// Frees the tasks of processes that have ended, and returns how many they are.
    pub fn recover(&self, now: i64) -> Result<usize, Error> {
        let directory = &self.options.directory;
        let release = |id| self.write(|| Owner::release(&self.db, directory, id, now));
        Owner::dead(&self.db, directory)?.into_iter().map(release).sum()
    }

    /// Moves the log into the database. Until then, the log still holds the erased data.
    pub fn empty_log(&self) -> Result<(), Error> {
        if log_size(&self.options) > 0 {
            // Do not wait for a reader, such as a backup: nobody could write during that wait.
            self.db.busy_handler(None)?;
            let emptied = self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
            self.db.busy_handler(Some(wait_for_lock)).and(emptied)?;
        }
        Ok(())
    }

    pub(super) fn execute(&self, sql: &str, values: impl rusqlite::Params) -> Result<usize, Error> {
        Ok(self.db.prepare_cached(sql)?.execute(values)?)
    }

    pub(super) fn add_pending(&self, tasks: i64) -> Result<(), Error> {
        self.execute("UPDATE totals SET pending = pending + ?", [tasks]).map(drop)
    }
}

fn verify(db: &Connection, directory: &Path) -> Result<(), Error> {
    match (pragma(db, "user_version")?, pragma(db, "application_id")?) {
        (0, 0) if pragma(db, "schema_version")? == 0 => return Ok(()),
        (VERSION, APPLICATION_ID) => {}
        (version, APPLICATION_ID) if version > VERSION => return Err(Error::Newer(version)),
        _ => return Err(Error::Damaged("it is some other database".into())),
    }

    // This reads every page, so it is left out while another process uses the spool without trouble.
    let reads_all = directory.join(DAMAGED).exists() || !Owner::any_alive(db, directory)?;
    let check = || db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0));
    match reads_all.then(check).transpose()?.filter(|finding| finding != "ok") {
        Some(finding) => Err(Error::Damaged(finding.lines().last().unwrap_or_default().into())),
        None => Ok(()),
    }
}

/// SQLite's own pauses grow to 100 ms, in which a busy worker would take the lock many times.
fn wait_for_lock(tries: i32) -> bool {
    std::thread::sleep(LOCK_PAUSE);
    tries < LOCK_TRIES
}

fn pragma(db: &Connection, name: &str) -> Result<i64, Error> {
    Ok(db.pragma_query_value(None, name, |row| row.get(0))?)
}

fn log_size(options: &SpoolOptions) -> u64 {
    fs::metadata(options.directory.join(LOG)).map_or(0, |log| log.len())
}
