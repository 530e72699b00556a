//! Stores new jobs. Many jobs share one sync of the disk.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use rusqlite::params;

use super::error::Error;
use super::id::JobId;
use super::store::Store;
use crate::request::{Part, Payload};

/// A row of `chunks` holds at most this many bytes.
const CHUNK: u64 = 256 * 1024;

/// A row takes about this many bytes besides its text.
const ROW_OVERHEAD: usize = 128;

/// The spool stores a job's location, context and heads without parsing them.
#[derive(Default)]
pub struct NewJob {
    pub location: Arc<str>,
    pub context: String,
    pub created: i64,
    pub deadline: i64,
    pub requests: Vec<NewRequest>,
    pub tasks: Vec<NewStoredTask>,
}

pub struct NewRequest {
    pub head: Bytes,
    /// These are the body and the other values that may be large.
    pub texts: Vec<Payload>,
}

pub enum NewStoredTask {
    /// The task belongs to the process that adds it.
    Open { key: String, request: usize, server: Option<String>, lane: i64 },
    /// The task's request could not be made.
    Failed { key: String, result: Vec<u8> },
}

/// Lists each distinct part of a job's texts once, with the numbers of its chunks.
#[derive(Default)]
struct Chunks<'a> {
    parts: Vec<(&'a Part, Range<u64>)>,
    by_address: HashMap<(usize, u64), usize>,
    by_content: HashMap<&'a [u8], usize>,
    /// Each request has a list of `StoredText` here, as JSON.
    lists: Vec<String>,
}

impl Store {
    /// Stores each job that there is room for, and returns an id or an error for every job.
    pub fn add(&self, jobs: &[&NewJob]) -> Result<Vec<Result<JobId, Error>>, Error> {
        let chunks = Vec::from_iter(jobs.iter().map(|job| Chunks::of(job)));

        self.write_synced(|| {
            let [allowed, free] = self.room()?;
            let mut taken = 0;
            let add = |(job, chunks): (&&NewJob, &Chunks)| match taken + job.size(chunks) {
                total if total > allowed => Ok(Err(Error::Full(self.options.max_size))),
                total if total > free => Ok(Err(Error::DiskFull)),
                total => {
                    taken = total;
                    self.insert(job, chunks).map(Ok)
                }
            };
            jobs.iter().zip(&chunks).map(add).collect()
        })
    }

    fn insert(&self, job: &NewJob, chunks: &Chunks) -> Result<JobId, Error> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(Error::failed)?;

        let NewJob { location, context, created, deadline, .. } = job;
        let open =
            job.tasks.iter().filter(|task| matches!(task, NewStoredTask::Open { .. })).count();
        let (context, finished) =
            if open > 0 { (Some(context), None) } else { (None, Some(created)) };
        self.execute(
            "INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![secret, location, context, created, deadline, job.size(chunks), open, finished],
        )?;
        let row = self.db.last_insert_rowid();
        self.add_pending(open as i64)?;

        let mut insert = self.db.prepare_cached(
            "INSERT INTO tasks (job, number, key, request, server, lane, owner)
             VALUES (?, ?, ?, ?, ?, ?, ?)",
        )?;
        for (number, task) in job.tasks.iter().enumerate() {
            match task {
                NewStoredTask::Open { key, request, server, lane } => {
                    insert.execute((row, number, key, request, server, lane, self.owner.id))?
                }
                NewStoredTask::Failed { key, result } => self.execute(
                    "INSERT INTO tasks (job, number, key, ok, result)
                     VALUES (?, ?, ?, 0, CAST(? AS TEXT))",
                    (row, number, key, result),
                )?,
            };
        }

        for (number, (request, texts)) in job.requests.iter().zip(&chunks.lists).enumerate() {
            let values = (row, number, &request.head[..], texts);
            self.execute("INSERT INTO requests VALUES (?, ?, CAST(? AS TEXT), ?)", values)?;
        }
        for (part, numbers) in &chunks.parts {
            self.insert_chunks(row, part, numbers.clone())?;
        }
        Ok(JobId { row, secret: u128::from_be_bytes(secret) })
    }

    fn insert_chunks(&self, job: i64, part: &Part, numbers: Range<u64>) -> Result<(), Error> {
        let mut buffer = Vec::new();
        for (number, start) in numbers.zip((0..).step_by(CHUNK as usize)) {
            let size = CHUNK.min(part.len() - start) as usize;
            let bytes = match part {
                Part::Memory(bytes) => &bytes[start as usize..][..size],
                Part::File(file, range) => {
                    buffer.resize(size, 0);
                    file.read_exact_at(&mut buffer, range.start + start)?;
                    &buffer
                }
            };
            self.execute("INSERT INTO chunks VALUES (?, ?, ?)", (job, number, bytes))?;
        }
        Ok(())
    }
}

impl NewJob {
    /// Estimates the bytes that the job takes in the database.
    fn size(&self, chunks: &Chunks) -> u64 {
        let tasks = self.tasks.iter().map(|task| match task {
            NewStoredTask::Open { key, .. } | NewStoredTask::Failed { key, .. } => key.len(),
        });
        let heads = self.requests.iter().map(|request| request.head.len());
        let rows = tasks.chain(heads).chain([self.location.len() + self.context.len()]);
        let bodies: u64 = chunks.parts.iter().map(|(part, _)| part.len()).sum();
        rows.map(|text| ROW_OVERHEAD + text).sum::<usize>() as u64 + bodies
    }
}

impl<'a> Chunks<'a> {
    fn of(job: &'a NewJob) -> Self {
        let mut chunks = Self::default();
        for request in &job.requests {
            let texts = request.texts.iter().map(|text| {
                let numbers = text.parts().iter().flat_map(|part| chunks.add(part));
                (text.len(), Vec::from_iter(numbers))
            });
            let list = serde_json::to_string(&Vec::from_iter(texts)).expect("only numbers");
            chunks.lists.push(list);
        }
        chunks
    }

    fn add(&mut self, part: &'a Part) -> Range<u64> {
        let (next, first) = (self.parts.len(), self.parts.last().map_or(0, |last| last.1.end));
        let index = match part {
            // Equal parts mostly share their memory, so the address is compared before the content.
            Part::Memory(bytes) => *(self.by_address.entry((bytes.as_ptr().addr(), part.len())))
                .or_insert_with(|| *self.by_content.entry(bytes).or_insert(next)),
            Part::File(file, range) => {
                *self.by_address.entry((Arc::as_ptr(file).addr(), range.start)).or_insert(next)
            }
        };
        if index == next {
            self.parts.push((part, first..first + part.len().div_ceil(CHUNK)));
        }
        self.parts[index].1.clone()
    }
}
