//! What the `http` block holds for all locations.

use std::rc::Rc;
use std::time::Duration;

use nginx_sys::ngx_module_t;

use super::content::FanoutConf;
use super::error::Error;
use super::trace::Collectors;
use super::{proxy, tls};
use crate::nginx::NoMemory;
use crate::nginx::conf::Conf;
use crate::nginx::shm::{Shareable, Zone};
use crate::nginx::thread::ThreadPool;
use crate::nginx::upstream::UpstreamBlock;
use crate::spool;
use crate::telemetry::Metrics;
use crate::upstream::Hosts;

// SAFETY: the metrics are nothing but atomic integers.
unsafe impl Shareable for Metrics {}

#[derive(Default)]
pub struct MainConf {
    pub keepalive: Option<(usize, Option<Duration>)>,
    pub max_runners: Option<usize>,
    pub max_detached: Option<usize>,
    pub max_memory: Option<usize>,
    /// The largest of any location.
    pub max_buffered: usize,
    pub hosts: Hosts,
    pub tls: tls::Contexts,
    pub collectors: Collectors,
    pub spool: Option<spool::SpoolOptions>,
    /// The locations that store their jobs, and those that run on a timer.
    pub persisting: Vec<Rc<FanoutConf>>,
    pub periodic: Vec<(Rc<FanoutConf>, Duration)>,
    /// Present if any location has a program, and nginx has threads.
    pub threads: Option<ThreadPool>,
    /// Whether the configuration names `$fanout_server_timing`.
    pub ranks_tasks: bool,
    /// Whether there is a spool, or a location with content from this module.
    pub in_use: bool,
    /// The name of each location that fans out, and those of its tasks.
    pub(super) labels: Vec<(String, Vec<Rc<str>>)>,
    pub has_batch: bool,
    /// Those that stand in the locations of fan-outs.
    pub(super) proxy_settings: Vec<Rc<proxy::Setting>>,
    metrics: Option<Zone<Metrics>>,
}

impl MainConf {
    pub fn add_upstreams(&mut self, conf: &Conf) {
        for (name, upstream) in UpstreamBlock::all(conf) {
            self.hosts.add_upstream(&name, Box::new(upstream));
        }
    }

    /// Once all locations have been merged.
    pub fn check_proxy_settings(&self) -> Result<(), Error> {
        self.proxy_settings.iter().try_for_each(|setting| setting.check())
    }

    pub fn add_metrics(
        &mut self,
        conf: &Conf,
        owner: &'static ngx_module_t,
    ) -> Result<(), NoMemory> {
        if self.metrics.is_none() {
            self.metrics = Some(Zone::add(conf, "fanout_metrics", owner)?);
        }
        Ok(())
    }

    /// Present if any location serves them.
    pub fn metrics(&self) -> Option<&Metrics> {
        self.metrics.as_ref()?.get()
    }

    /// Gives each location its counters before the workers start, so that they never race to.
    pub fn label_metrics(&self) {
        if let Some(metrics) = self.metrics() {
            for (location, tasks) in &self.labels {
                metrics.location(location, tasks);
            }
        }
    }
}
