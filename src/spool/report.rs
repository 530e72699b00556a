//! A stored job's report.

use std::io::Write;

use rusqlite::OptionalExtension;

use super::error::Error;
use super::id::JobId;
use super::store::Store;
use crate::json;

/// A report shows this for a task that has no result yet.
const PENDING: &str = r#"{"ok":false,"error":"pending","message":"goes on after this answer","start_ms":0,"time_ms":0}"#;

pub struct JobReport {
    pub is_done: bool,
    /// The text has the shape of the `json` format.
    pub text: Vec<u8>,
}

impl Store {
    pub fn report(&self, id: JobId, now: i64) -> Result<Option<JobReport>, Error> {
        let _snapshot = self.db.unchecked_transaction()?;

        let mut job = self.db.prepare_cached("SELECT secret, finished FROM jobs WHERE id = ?")?;
        let job: Option<([u8; 16], Option<i64>)> =
            job.query_row([id.row], |row| row.try_into()).optional()?;
        let is_kept = |finished: i64| now - finished < self.options.keep.as_millis() as i64;
        let is_done = match job.filter(|(secret, _)| u128::from_be_bytes(*secret) == id.secret) {
            Some((_, finished)) if finished.is_none_or(is_kept) => finished.is_some(),
            _ => return Ok(None),
        };

        let mut text = Vec::from(format!(r#"{{"job":"{id}","done":{is_done},"results":{{"#));
        let [mut succeeded, mut failed, mut unfinished] = [0; 3];
        let select = "SELECT key, ok, result FROM tasks WHERE job = ? ORDER BY number";
        let mut tasks = self.db.prepare_cached(select)?;

        for (index, task) in tasks.query_map([id.row], |row| row.try_into())?.enumerate() {
            let (key, ok, result): (String, _, Option<String>) = task?;
            text.extend((index > 0).then_some(b','));
            json::write(&mut text, &key);
            write!(text, ":{}", result.as_deref().unwrap_or(PENDING))?;
            match ok {
                Some(true) => succeeded += 1,
                Some(false) => failed += 1,
                None => unfinished += 1,
            }
        }
        write!(text, r#"}},"succeeded":{succeeded},"failed":{failed},"#)?;
        writeln!(text, r#""unfinished":{unfinished}}}"#)?;
        Ok(Some(JobReport { is_done, text }))
    }
}
