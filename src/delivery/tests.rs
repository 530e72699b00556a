//! Tests of stored jobs, with a real spool and the fake network.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use crate::engine::{Require, Retries, Stragglers};
use crate::fixtures::MemoryLog;
use crate::fixtures::gateway::{Received, TestWorker, location, reply};
use crate::format::Name;
use crate::job::{self, FANOUT_JOB, LocationHandle};
use crate::location::{Location, LocationId, Overrides, Persist};
use crate::request::{Snapshot, Variable};
use crate::runtime::{self, block_on, set_servers};
use crate::spool::{Spool, SpoolOptions, StoredContext};
use crate::telemetry::Recorder;

impl LocationHandle for &'static Location {
    fn location(&self) -> &'static Location {
        self
    }

    fn resume(&self, _: &StoredContext) -> (Vec<Variable>, Recorder<'static>) {
        (Vec::new(), Recorder::new(MemoryLog::log().0))
    }
}

/// Stores one task whose server gives the `replies` in turn. Returns the job's last report, and the
/// requests that the server got.
fn deliver(format: Name, replies: [(u16, &'static str); 3]) -> (Value, Vec<String>) {
    let requests = Rc::new(RefCell::new(Vec::new()));
    let seen = requests.clone();
    set_servers(move |_, request| {
        let (status, body) = replies[seen.borrow().len()];
        seen.borrow_mut().push(request.to_owned());
        vec![(1, reply(status, "application/json", body))]
    });

    let id = LocationId { server: "s".into(), name: "/".into(), within: ":80".into() };
    let stored_id = serde_json::to_string(&id).unwrap().into();
    let mut location = location(Overrides {
        format: Some(format),
        persists: Some(true),
        stragglers: Some(Stragglers::Detach),
        require: Some(Require::Count(0)),
        retries: Some(Retries { backoff: Duration::from_millis(1), ..Retries::default() }),
        ..Overrides::default()
    });
    location.persist =
        Some(Persist { id, stored_id, variables: Vec::new(), kept: Vec::new() }.into());
    let location = &*Box::leak(Box::new(location));

    let (directory, (ring, bell)) = (tempfile::tempdir().unwrap(), std::sync::mpsc::channel());
    let keep = Duration::from_secs(60);
    let options = SpoolOptions { directory: directory.path().into(), max_size: 1 << 30, keep };
    let (spool, thread) = Spool::new(options, MemoryLog::log().0, move || _ = ring.send(()));
    std::thread::spawn(thread);
    let gateway = TestWorker::new(&[80], Some(spool));
    let (worker, spool) = (gateway.worker, gateway.worker.spool());

    let report = block_on(async {
        // This blocks, so that the fake clock stands still while the spool's thread works.
        runtime::spawn(async move {
            loop {
                spool.called().await;
                bell.recv().unwrap();
                spool.take_replies();
            }
        });
        runtime::spawn(spool.keep_saving(tokio::time::sleep));
        runtime::spawn(super::deliver(worker, vec![location], gateway.log.clone()));

        let head = gateway.ask(location, Snapshot::default()).await.head.take().unwrap();
        let id = head.headers.get(FANOUT_JOB).unwrap().value();
        for _ in 0..100_000 {
            let report = &Received::default();
            job::show(worker, id, &report).await.unwrap();
            if report.json()["unfinished"] == 0 {
                return report.json();
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        panic!("the task has not ended");
    });
    (report, requests.take())
}

#[test]
fn a_task_is_sent_from_the_spool_as_it_was_from_memory_until_it_succeeds() {
    let (report, requests) = deliver(Name::Json, [(503, ""), (500, ""), (200, "{}")]);
    assert_eq!(report["succeeded"], 1, "{report}");
    assert_eq!(report["results"]["task"]["attempts"], 3, "{report}");
    assert!(requests[0].contains("Idempotency-Key"), "{requests:?}");
    assert_eq!(requests, [&*requests[0]; 3]);
}

#[test]
fn a_task_from_the_spool_passes_the_same_checks() {
    let (report, _) = deliver(Name::Merge, [(503, ""), (503, ""), (200, "not JSON")]);
    assert_eq!([&report["succeeded"], &report["failed"]], [0, 1], "{report}");
}
