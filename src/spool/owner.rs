//! An owner is a process that holds tasks. It keeps a file locked, so its claims end when it ends.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::error::Error;

pub struct Owner {
    pub id: i64,
    lock: File,
}

impl Owner {
    /// The caller must be in a transaction, so that nobody sees the row before the file is locked.
    pub fn register(db: &Connection, directory: &Path) -> Result<Self, Error> {
        db.execute("INSERT INTO owners DEFAULT VALUES", [])?;
        let id = db.last_insert_rowid();
        let lock = open_private(&path(directory, id))?;
        flock(&lock, FlockOperation::NonBlockingLockExclusive)?;
        Ok(Self { id, lock })
    }

    /// Returns true if the lock file was removed. Other processes then treat this owner as dead.
    pub fn is_lost(&self) -> bool {
        self.lock.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    pub fn any_alive(db: &Connection, directory: &Path) -> Result<bool, Error> {
        let all: usize = db.query_row("SELECT count(*) FROM owners", [], |row| row.get(0))?;
        Ok(Self::dead(db, directory)?.len() < all)
    }

    /// Returns the owners whose processes have ended.
    pub fn dead(db: &Connection, directory: &Path) -> Result<Vec<i64>, Error> {
        let mut dead = Vec::new();
        for id in db.prepare_cached("SELECT id FROM owners")?.query_map([], |row| row.get(0))? {
            let id = id?;
            let lock = File::open(path(directory, id));
            match lock.map(|file| flock(file, FlockOperation::NonBlockingLockShared)) {
                Ok(Err(Errno::WOULDBLOCK)) => {}
                Ok(locked) => dead.push(locked.map(|()| id)?),
                Err(error) if error.kind() == io::ErrorKind::NotFound => dead.push(id),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(dead)
    }

    /// Makes the tasks of a dead owner due `now`, and counts them. Any of them may have been sent.
    pub fn release(db: &Connection, directory: &Path, id: i64, now: i64) -> Result<usize, Error> {
        db.execute(
            "INSERT INTO lanes SELECT DISTINCT lane, ?2 FROM tasks WHERE owner = ?1
             ON CONFLICT DO UPDATE SET due = min(due, ?2)",
            [id, now],
        )?;
        db.execute("DELETE FROM owners WHERE id = ?", [id])?;
        // If the transaction fails, the owner still counts as dead without its file.
        let _ = fs::remove_file(path(directory, id));
        let release = "UPDATE tasks SET owner = NULL, due = ?2, sent = 1 WHERE owner = ?1";
        Ok(db.execute(release, [id, now])?)
    }
}

/// Makes the file if there is none. nginx runs with a umask of 0.
pub fn open_private(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

fn path(directory: &Path, id: i64) -> PathBuf {
    directory.join(format!("owner-{id}.lock"))
}
