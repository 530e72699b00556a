//! `fanout_compute`: CPU-bound work, to show how a worker schedules it.

use std::hint::black_box;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::snapshot;
use crate::job::Sink;
use crate::log::{Level, Log};
use crate::nginx::conf::VariableId;
use crate::nginx::request::ClientRequest;
use crate::nginx::thread::ThreadPool;
use crate::nginx::timer::Sleep;
use crate::request::{Scope, Template};
use crate::source::Refusal;
use crate::{format, json};

pub struct Compute {
    pub key: Template,
    pub variables: Vec<VariableId>,
    pub rounds: usize,
    pub iterations: usize,
    pub pause: Option<Duration>,
    pub thread_pool: Option<ThreadPool>,
}

#[derive(Serialize, Deserialize)]
struct Dummy<'a> {
    id: usize,
    name: &'a str,
    active: bool,
}

#[derive(Serialize)]
struct ComputeReport<'a> {
    key: &'a str,
    rounds: usize,
    time_ms: u128,
}

impl Compute {
    pub fn key(&self, request: &ClientRequest) -> Result<String, Refusal> {
        let variables = &snapshot::evaluate(request, &self.variables);
        let key = self.key.render(&Scope { variables, ..Scope::default() });
        Ok(String::from_utf8_lossy(&key.map_err(Refusal::internal)?).into_owned())
    }

    pub async fn run(&self, key: &str, sink: &impl Sink, log: &Log) -> Result<(), Refusal> {
        let started = Instant::now();
        sink.close_on_abort();

        if let Some(()) = sink.while_open(self.rounds(key, log)).await.transpose()? {
            let (rounds, time_ms) = (self.rounds, started.elapsed().as_millis());
            let mut body = Vec::new();
            json::write(&mut body, &ComputeReport { key, rounds, time_ms });
            body.push(b'\n');
            sink.send(&format::head(StatusCode::OK, format::JSON, false), vec![body.into()]);
        }
        Ok(())
    }

    async fn rounds(&self, key: &str, log: &Log) -> Result<(), Refusal> {
        // This is dropped with the future, which tells a running thread to stop.
        let wanted = Arc::new(());

        for number in 1..=self.rounds {
            let (iterations, wanted) = (self.iterations, Arc::downgrade(&wanted));
            let work = move || round(iterations, &wanted);
            match &self.thread_pool {
                Some(pool) => {
                    pool.run(work).await.map_err(|error| Refusal::Overloaded(error.into()))?
                }
                None => work(),
            }

            log.write(Level::Notice, format_args!("{key} finished:{number}"));
            if let Some(pause) = self.pause {
                Sleep::after(pause).await;
            }
        }
        Ok(())
    }
}

fn round(iterations: usize, wanted: &Weak<()>) {
    let mut text = Vec::new();
    for id in (0..iterations).take_while(|_| wanted.strong_count() > 0) {
        text.clear();
        json::write(&mut text, &black_box(Dummy { id, name: "fanout", active: true }));
        black_box(serde_json::from_slice::<Dummy>(black_box(&text)).expect("just encoded"));
    }
}
