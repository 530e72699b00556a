//! Saves the progress of tasks.

use std::collections::BTreeMap;

use rusqlite::params;

use super::error::Error;
use super::format::Agreed;
use super::store::Store;

/// An update to a task that this process holds.
#[derive(Clone)]
pub struct Progress {
    pub job: i64,
    pub number: usize,
    pub lane: i64,
    pub state: TaskState,
    /// This is true if a server may have received any part of the request.
    pub sent: bool,
    /// `None` leaves the stored attempts and result unchanged.
    pub tried: Option<Tried>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskState {
    /// This process keeps the task.
    Held,
    /// Any process may claim the task from this time on.
    Due(i64),
    /// The flag is true if the task has succeeded.
    Ended(bool),
}

#[derive(Clone)]
pub struct Tried {
    pub attempts: usize,
    /// The first attempt began this many milliseconds after the start of the job.
    pub started: Option<u64>,
    /// This is the JSON that a report shows for the task.
    pub result: Vec<u8>,
    /// This value is added to the job's context, unless the context has one already.
    pub agreed: Option<Agreed>,
}

impl Store {
    pub fn save(&self, updates: &[Progress], now: i64) -> Result<(), Error> {
        self.write(|| {
            let mut update = self.db.prepare_cached(
                "UPDATE tasks SET owner = ?4, due = ?5, ok = ?6, sent = sent OR ?7,
                     attempts = coalesce(?8, attempts), started = coalesce(?9, started),
                     result = coalesce(CAST(?10 AS TEXT), result)
                 WHERE job = ?1 AND number = ?2 AND owner = ?3",
            )?;
            let (own, mut ended, mut lanes) = (self.owner.id, BTreeMap::new(), BTreeMap::new());

            for Progress { job, number, lane, state, sent, tried } in updates {
                let (owner, due, ok) = match *state {
                    TaskState::Held => (Some(own), None, None),
                    TaskState::Due(due) => (None, Some(due), None),
                    TaskState::Ended(ok) => (None, None, Some(ok)),
                };
                let tried = tried.as_ref();
                let (attempts, started) = (tried.map(|it| it.attempts), tried.and_then(|it| it.started));
                let result = tried.map(|it| &it.result);
                let values = params![job, number, own, owner, due, ok, sent, attempts, started, result];

                if let Some(agreed) = tried.and_then(|it| it.agreed.as_ref()) {
                    self.execute(
                        "UPDATE jobs SET context = json_insert(context, '$.agreed', json(?))
                         WHERE id = ? AND json_valid(context)",
                        (serde_json::to_string(agreed).expect("only text and numbers"), job),
                    )?;
                }
                if update.execute(values)? == 1 && ok.is_some() {
                    *ended.entry(*job).or_insert(0) += 1;
                } else if let Some(due) = due {
                    lanes.entry(*lane).and_modify(|it| *it = due.min(*it)).or_insert(due);
                }
            }

            for lane in lanes {
                self.execute(
                    "INSERT INTO lanes VALUES (?1, ?2) ON CONFLICT DO UPDATE SET due = min(due, ?2)",
                    lane,
                )?;
            }
            self.add_pending(-ended.values().sum::<i64>())?;
            ended.into_iter().try_for_each(|(job, tasks)| self.count_ended(job, tasks, now))
        })
    }
}
