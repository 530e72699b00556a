//! Takes tasks that are due. They wait in lanes, one for each location and server, so that a long
//! lane is passed over in one step.

use foldhash::HashMap;
use rusqlite::{OptionalExtension, Row};
use serde::Deserialize;

use super::error::Error;
use super::store::Store;

/// One claim takes at most this many tasks that are past their deadlines.
const MAX_OVERDUE: usize = 128;

/// A lane whose location has left the configuration is skipped for this many milliseconds.
const ABSENT_PAUSE: i64 = 3000;

const SET_DUE: &str = "UPDATE lanes SET due = ? WHERE id = ?";

/// Says how many tasks a process is ready to take.
pub struct ClaimLimits {
    pub total: usize,
    /// These are the limits of the lanes that the process knows.
    pub lanes: HashMap<i64, usize>,
    /// Gives the limit of any other lane from its location, or `None` if that location is unknown.
    pub other: Box<LimitByLocation>,
}

type LimitByLocation = dyn Fn(&str) -> Option<usize> + Send;

/// A task that this process now holds, with the fields of its job that it needs.
#[derive(Debug)]
pub struct Claimed {
    pub job: i64,
    pub number: usize,
    pub lane: i64,
    pub key: String,
    pub server: Option<String>,
    pub attempts: u32,
    pub started: Option<u64>,
    pub sent: bool,
    pub location: String,
    pub context: String,
    pub created: i64,
    pub deadline: i64,
    /// The job has this many tasks.
    pub tasks: usize,
    pub head: String,
    /// A list of `StoredText`, as JSON.
    pub texts: String,
}

/// The size of a body, and the numbers of its chunks.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct StoredText(pub usize, Vec<u64>);

impl Store {
    /// Takes the tasks that are due. A task past its deadline is taken whatever its location.
    pub fn claim(&self, limits: &ClaimLimits, now: i64) -> Result<Vec<Claimed>, Error> {
        // Usually nothing is due, so look first without the lock, which would block other writers.
        if self.overdue(1, now)?.is_empty() && self.due_lanes(limits, now)?.is_empty() {
            return Ok(Vec::new());
        }

        self.write(|| {
            let take = |task| self.take(task);
            let overdue = self.overdue(MAX_OVERDUE.min(limits.total), now)?.into_iter().map(take);
            let mut claimed = overdue.collect::<Result<Vec<_>, _>>()?;

            let mut waiting = self.db.prepare_cached(
                "SELECT job, number, due FROM tasks WHERE lane = ? AND due NOT NULL ORDER BY due LIMIT ?",
            )?;
            for (lane, room) in self.due_lanes(limits, now)? {
                let Some(room) = room else {
                    self.execute(SET_DUE, [now + ABSENT_PAUSE, lane])?;
                    continue;
                };
                let room = room.min(limits.total - claimed.len());
                let tasks = waiting.query_map((lane, room + 1), |row| row.try_into())?;
                let tasks: Vec<(i64, usize, i64)> = tasks.collect::<Result<_, _>>()?;

                let due = tasks.partition_point(|&(.., due)| due <= now).min(room);
                for &(job, number, _) in &tasks[..due] {
                    claimed.push(take((job, number))?);
                }
                match tasks.get(due) {
                    // The lane goes behind the other lanes that are due.
                    Some(&(.., next)) => self.execute(SET_DUE, [next.max(now), lane])?,
                    None => self.execute("DELETE FROM lanes WHERE id = ?", [lane])?,
                };
            }
            Ok(claimed)
        })
    }

    /// Counts the tasks that have not ended, in all jobs.
    pub fn pending(&self) -> Result<usize, Error> {
        Ok(self.db.prepare_cached("SELECT pending FROM totals")?.query_row([], |row| row.get(0))?)
    }

    pub fn read(&self, job: i64, StoredText(size, numbers): &StoredText) -> Result<Vec<u8>, Error> {
        let mut text = Vec::new();
        text.try_reserve_exact(*size).map_err(Error::failed)?;

        let mut chunk =
            self.db.prepare_cached("SELECT bytes FROM chunks WHERE job = ? AND number = ?")?;
        for number in numbers {
            text.append(&mut chunk.query_row((job, number), |row| row.get(0))?);
        }
        Ok(text)
    }

    fn overdue(&self, limit: usize, now: i64) -> Result<Vec<(i64, usize)>, Error> {
        let mut tasks = self.db.prepare_cached(
            "SELECT job, number FROM jobs CROSS JOIN tasks ON job = id
             WHERE finished IS NULL AND deadline <= ? AND due NOT NULL LIMIT ?",
        )?;
        Ok(tasks.query_map((now, limit), |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    /// Returns the lanes that are due, oldest first, each with the number of tasks to take from it.
    fn due_lanes(
        &self,
        limits: &ClaimLimits,
        now: i64,
    ) -> Result<Vec<(i64, Option<usize>)>, Error> {
        let mut lanes =
            self.db.prepare_cached("SELECT id FROM lanes WHERE due <= ? ORDER BY due")?;
        let mut location = self.db.prepare_cached(
            "SELECT location FROM tasks CROSS JOIN jobs ON id = job WHERE lane = ? AND due NOT NULL",
        )?;
        let (mut wanted, mut total) = (Vec::new(), 0);

        for lane in lanes.query_map([now], |row| row.get(0))? {
            if total >= limits.total {
                break;
            }
            let lane = lane?;
            let other = |row: &Row| Ok((limits.other)(row.get_ref(0)?.as_str()?));
            let room = match limits.lanes.get(&lane) {
                Some(&room) => Some(room),
                // A lane with no task left is returned too, so that the claim deletes it.
                None => location.query_row([lane], other).optional()?.unwrap_or(Some(1)),
            };
            if room != Some(0) {
                wanted.push((lane, room));
                total += room.unwrap_or(0);
            }
        }
        Ok(wanted)
    }

    fn take(&self, (job, number): (i64, usize)) -> Result<Claimed, Error> {
        self.execute(
            "UPDATE tasks SET owner = ?, due = NULL WHERE job = ? AND number = ?",
            (self.owner.id, job, number),
        )?;
        let mut task = self.db.prepare_cached(
            "SELECT lane, key, server, attempts, started, sent, location, context, created, deadline,
                 (SELECT max(number) + 1 FROM tasks WHERE job = ?1), head, texts
             FROM tasks JOIN jobs ON id = ?1 LEFT JOIN requests ON requests.job = ?1 AND requests.number = request
             WHERE tasks.job = ?1 AND tasks.number = ?2",
        )?;
        let read = |row: &Row| {
            // Damaged text becomes empty, so that it fails only this task and not the whole claim.
            let text = |column| row.get(column).unwrap_or_default();
            Ok(Claimed {
                job,
                number,
                lane: row.get(0)?,
                key: text(1),
                server: row.get(2)?,
                attempts: row.get(3)?,
                started: row.get(4)?,
                sent: row.get(5)?,
                location: text(6),
                context: text(7),
                created: row.get(8)?,
                deadline: row.get(9)?,
                tasks: row.get(10)?,
                head: text(11),
                texts: text(12),
            })
        };
        Ok(task.query_row((job, number), read)?)
    }
}
