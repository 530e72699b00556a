//! Erases a job's requests when it ends, and its report after `keep`.

use rusqlite::OptionalExtension;

use super::error::Error;
use super::store::Store;

/// Erasing writes as much to the log as it erases, and the disk may be full. So a job that is larger
/// than this is not erased with its last task, but in steps.
const SMALL_JOB: i64 = 256 * 1024;

/// One transaction deletes about this many tasks of old reports.
const FORGET_BATCH: usize = 2000;

impl Store {
    /// Notes that so many `tasks` of a job have ended. The caller must be in a transaction.
    pub(super) fn count_ended(&self, job: i64, tasks: i64, now: i64) -> Result<(), Error> {
        let finish = "UPDATE jobs SET open = 0, finished = ?, context = NULL
                      WHERE id = ? AND open = ? AND size <= ?";
        if self.execute(finish, [now, job, tasks, SMALL_JOB])? == 0 {
            self.execute("UPDATE jobs SET open = open - ? WHERE id = ?", [tasks, job])?;
        } else {
            self.execute("DELETE FROM requests WHERE job = ?", [job])?;
            self.execute("DELETE FROM chunks WHERE job = ?", [job])?;
        }
        Ok(())
    }

    /// Erases a part of a large job whose tasks have all ended. Returns false if there is no such job.
    pub fn erase(&self, now: i64) -> Result<bool, Error> {
        let mut ended =
            self.db.prepare_cached("SELECT id FROM jobs WHERE open = 0 AND finished IS NULL")?;
        if !ended.exists([])? {
            return Ok(false);
        }

        self.write(|| {
            let Some(job) = ended.query_row([], |row| row.get(0)).optional()? else {
                return Ok(false);
            };
            let mut room = self.reserve as i64 / 8;
            for (table, column) in [("chunks", "bytes"), ("requests", "head")] {
                let first = format!(
                    "SELECT number, octet_length({column}) FROM {table} WHERE job = ? LIMIT 1"
                );
                let delete = format!("DELETE FROM {table} WHERE job = ? AND number = ?");
                let mut first = self.db.prepare_cached(&first)?;

                while let Some::<(i64, i64)>((number, size)) =
                    first.query_row([job], |row| row.try_into()).optional()?
                {
                    self.execute(&delete, [job, number])?;
                    room -= size;
                    if room <= 0 {
                        return Ok(true);
                    }
                }
            }
            self.execute("UPDATE jobs SET finished = ?, context = NULL WHERE id = ?", [now, job])?;
            Ok(true)
        })
    }

    /// Deletes some of the reports that are older than `keep`. Returns whether there were any.
    pub fn forget(&self, now: i64) -> Result<bool, Error> {
        let mut old = self.db.prepare_cached("SELECT id FROM jobs WHERE finished <= ?")?;
        let before = [now - self.options.keep.as_millis() as i64];
        if !old.exists(before)? {
            return Ok(false);
        }

        self.write(|| {
            let jobs = old.query_map(before, |row| row.get::<_, i64>(0))?.take(FORGET_BATCH);
            let mut tasks = 0;
            for job in jobs.collect::<Result<Vec<_>, _>>()? {
                self.execute("DELETE FROM jobs WHERE id = ?", [job])?;
                tasks += self.execute("DELETE FROM tasks WHERE job = ?", [job])?;
                if tasks >= FORGET_BATCH {
                    break;
                }
            }
            Ok(true)
        })
    }
}
