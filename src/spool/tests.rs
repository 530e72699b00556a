//! Tests of the store on real files. Each test chooses the times.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use serde_json::Value;
use tempfile::TempDir;

use super::store::Store;
use super::*;
use crate::fixtures::{awkward, damage, for_seeds};

const KEEP: i64 = 1000;

fn open(directory: &TempDir) -> Store {
    let (directory, keep) = (directory.path().into(), Duration::from_millis(KEEP as u64));
    Store::open(&SpoolOptions { directory, max_size: 1 << 30, keep }).unwrap()
}

/// Makes a job with one request, and a task in each of `lanes`.
fn job(body: &[u8], lanes: &[i64]) -> NewJob {
    let task =
        |(n, &lane)| NewStoredTask::Open { key: format!("{n}"), request: 0, server: None, lane };
    let texts = vec![Bytes::copy_from_slice(body).into()];
    NewJob {
        deadline: i64::MAX,
        requests: vec![NewRequest { head: "{}".into(), texts }],
        tasks: lanes.iter().enumerate().map(task).collect(),
        ..NewJob::default()
    }
}

fn add(store: &Store, job: &NewJob) -> JobId {
    store.add(&[job]).unwrap().remove(0).unwrap()
}

fn progress((job, number): (i64, usize), lane: i64, state: TaskState) -> Progress {
    Progress { job, number, lane, state, sent: false, tried: None }
}

/// Opens a store in which task `n` of a job waits in `lanes[n]`, and is due at the time `first + n`.
fn with_waiting(lanes: &[i64], first: i64, deadline: i64) -> (Store, TempDir) {
    let directory = TempDir::new().unwrap();
    let store = open(&directory);
    let row = add(&store, &NewJob { deadline, ..job(b"", lanes) }).row;
    let due = |(n, &lane)| progress((row, n), lane, TaskState::Due(first + n as i64));
    store.save(&Vec::from_iter(lanes.iter().enumerate().map(due)), 0).unwrap();
    (store, directory)
}

fn limits(total: usize, each: usize) -> ClaimLimits {
    ClaimLimits { total, lanes: <_>::default(), other: Box::new(move |_| Some(each)) }
}

fn report(store: &Store, id: JobId, now: i64) -> Option<Value> {
    store.report(id, now).unwrap().map(|report| serde_json::from_slice(&report.text).unwrap())
}

fn count(store: &Store, table: &str) -> usize {
    store.db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

#[test]
fn an_id_has_one_spelling() {
    for_seeds(500, |rng| {
        let id = JobId { row: rng.i64(..), secret: rng.u128(..) >> rng.u8(..128) };
        let text = id.to_string();
        assert_eq!(JobId::parse(text.as_bytes()), Some(id));

        for other in [damage(rng, text.clone()), text.to_uppercase().into(), awkward(rng).into()] {
            assert!(other == text.as_bytes() || JobId::parse(&other) != Some(id));
        }
    });
}

#[test]
fn a_report_needs_the_secret_and_lasts_for_keep() {
    let directory = TempDir::new().unwrap();
    let store = open(&directory);
    let id = add(&store, &job(b"", &[0]));
    assert_eq!(report(&store, JobId { secret: id.secret ^ 1, ..id }, 0), None);
    assert_eq!(store.forget(10 * KEEP), Ok(false));

    store.save(&[progress((id.row, 0), 0, TaskState::Ended(true))], 5).unwrap();
    assert_eq!(store.forget(4 + KEEP), Ok(false));
    assert_eq!(report(&store, id, 4 + KEEP).unwrap()["done"], true);

    assert_eq!(report(&store, id, 5 + KEEP), None);
    assert_eq!(store.forget(5 + KEEP), Ok(true));
    assert_eq!([count(&store, "jobs"), count(&store, "tasks")], [0, 0]);
}

#[test]
fn lanes_take_turns_however_long_they_are() {
    let lanes = Vec::from_iter([0; 100].into_iter().chain([1, 2]));
    let (store, _directory) = with_waiting(&lanes, 0, i64::MAX);
    let turn = |now| store.claim(&limits(1, 1), now).unwrap()[0].number;
    assert_eq!([200, 201, 202, 203].map(turn), [0, 100, 101, 1]);
}

#[test]
fn a_task_that_nobody_wants_is_taken_at_its_deadline() {
    let (store, _directory) = with_waiting(&[0], 10, 50);
    assert_eq!([49, 50, 51].map(|now| store.claim(&limits(9, 0), now).unwrap().len()), [0, 1, 0]);
}

#[test]
fn a_lane_whose_location_has_left_is_looked_at_seldom() {
    let (store, _directory) = with_waiting(&[0], 0, i64::MAX);
    let no_location = ClaimLimits { other: Box::new(|_| None), ..limits(9, 9) };
    assert!(store.claim(&no_location, 0).unwrap().is_empty());
    assert_eq!([2999, 3000].map(|now| store.claim(&limits(9, 9), now).unwrap().len()), [0, 1]);
}

#[test]
fn damage_that_one_process_finds_stops_all_until_the_spool_is_checked() {
    let directory = TempDir::new().unwrap();
    let (finder, other) = (open(&directory), open(&directory));
    assert_eq!(other.check_others(), Ok(()));
    finder.abandon();
    assert!(other.check_others().unwrap_err().is_fatal());
    assert_eq!(open(&directory).check_others(), Ok(()));
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Expected {
    /// The process with this index holds the task.
    Held(usize),
    Due(i64),
    Ended(bool),
}

/// Runs two processes on one spool, and tracks what the spool should hold.
struct Model {
    directory: TempDir,
    stores: [Store; 2],
    now: i64,
    jobs: BTreeMap<i64, (JobId, Vec<u8>)>,
    /// Each task has its lane here.
    tasks: BTreeMap<(i64, usize), (i64, Expected)>,
}

impl Model {
    fn add(&mut self, rng: &mut Rng, process: usize) {
        let size = rng.choice([0, 10, 10, 10, 600_000]).unwrap();
        let body = Vec::from_iter((rng.u32(..251)..).take(size).map(|it| (it % 251) as u8));
        let lanes = Vec::from_iter((0..rng.usize(1..5)).map(|_| rng.i64(0..3)));

        let id = add(&self.stores[process], &job(&body, &lanes));
        for (number, lane) in lanes.into_iter().enumerate() {
            self.tasks.insert((id.row, number), (lane, Expected::Held(process)));
        }
        self.jobs.insert(id.row, (id, body));
    }

    /// Also saves updates to tasks that the process does not hold, which must change nothing.
    fn save(&mut self, rng: &mut Rng, process: usize) {
        let mut updates = Vec::new();
        for (&task, (lane, expected)) in &mut self.tasks {
            let (due, ok) = (self.now + rng.i64(0..5), rng.bool());
            let (state, next) = match rng.u8(..4) {
                0 => (TaskState::Due(due), Expected::Due(due)),
                1 => (TaskState::Ended(ok), Expected::Ended(ok)),
                2 => (TaskState::Held, *expected),
                _ => continue,
            };
            updates.push(progress(task, *lane, state));
            if *expected == Expected::Held(process) {
                *expected = next;
            }
        }
        self.stores[process].save(&updates, self.now).unwrap();
    }

    fn claim(&mut self, process: usize, limits: &ClaimLimits) {
        let store = &self.stores[process];
        let claimed = store.claim(limits, self.now).unwrap();
        assert!(claimed.len() <= limits.total);

        for task in claimed {
            let (_, expected) = self.tasks.get_mut(&(task.job, task.number)).unwrap();
            assert!(matches!(*expected, Expected::Due(due) if due <= self.now), "{expected:?}");
            *expected = Expected::Held(process);

            let [body]: [StoredText; 1] = serde_json::from_str(&task.texts).unwrap();
            assert!(store.read(task.job, &body).unwrap() == self.jobs[&task.job].1);
        }
    }

    fn claim_all(&mut self, process: usize) {
        self.claim(process, &limits(100_000, 1000));
        let is_due = |it: &Expected| matches!(*it, Expected::Due(due) if due <= self.now);
        assert!(!self.tasks.values().any(|(_, expected)| is_due(expected)));
    }

    fn restart(&mut self, rng: &mut Rng, process: usize) {
        self.stores[process] = open(&self.directory);
        let held = self.tasks.values_mut().filter(|(_, it)| *it == Expected::Held(process));
        let held = held.map(|(_, expected)| *expected = Expected::Due(self.now)).count();
        assert_eq!(self.stores[rng.usize(..2)].recover(self.now), Ok(held));
    }

    fn check(&self, process: usize) {
        let (store, mut pending, mut requests) = (&self.stores[process], 0, 0);
        while store.erase(self.now).unwrap() {}
        for (&row, &(id, _)) in &self.jobs {
            let states = self.tasks.range((row, 0)..(row + 1, 0)).map(|(_, task)| task.1);
            let [succeeded, failed] = [true, false]
                .map(|ok| states.clone().filter(|it| *it == Expected::Ended(ok)).count());
            let open = states.count() - succeeded - failed;

            let report = report(store, id, self.now).unwrap();
            let totals = ["succeeded", "failed", "unfinished"].map(|key| report[key].clone());
            assert_eq!(totals, [succeeded, failed, open]);
            assert_eq!(report["done"], open == 0);
            (pending, requests) = (pending + open, requests + open.min(1));
        }
        assert_eq!((store.pending(), count(store, "requests")), (Ok(pending), requests));
        assert!(requests > 0 || count(store, "chunks") == 0);
    }
}

#[test]
fn each_open_task_is_held_by_one_process_or_comes_due() {
    for_seeds(12, |rng| {
        let directory = TempDir::new().unwrap();
        let stores = [open(&directory), open(&directory)];
        let (jobs, tasks) = Default::default();
        let mut model = Model { directory, stores, now: 0, jobs, tasks };

        for _ in 0..80 {
            let process = rng.usize(..2);
            match rng.u8(..10) {
                0..2 => model.add(rng, process),
                2..6 => model.save(rng, process),
                6..8 => model.claim(process, &limits(rng.usize(..5), rng.usize(..3))),
                8 => model.claim_all(process),
                _ => model.restart(rng, process),
            }
            model.now += rng.i64(0..3);
            model.check(rng.usize(..2));
        }
    });
}
