//! From directives to what each location does.

mod compile;
mod declared;
mod directives;
mod settings;
mod tls;
mod values;

use std::rc::Rc;
use std::time::Duration;

pub use compile::{Group, Kind, Location, Source};
pub use directives::COMMANDS;
use ngx::http::HttpModule;
pub use settings::Format;

use self::declared::Declared;
use self::settings::Overrides;
use super::compute::Compute;
use super::hosts::Hosts;
use super::{Module, handler};
use crate::nginx::conf::Conf;
use crate::nginx::shm::{Shareable, Zone};
use crate::wire::metrics::Board;

// SAFETY: a board holds nothing but atomic integers.
unsafe impl Shareable for Board {}

#[derive(Default)]
pub struct MainConf {
    pub keepalive: Option<(usize, Option<Duration>)>,
    pub max_runners: Option<usize>,
    pub max_detached: Option<usize>,
    pub hosts: Hosts,
    pub tls: tls::Contexts,
    /// Whether any location has content from this module.
    pub in_use: bool,
    /// The names of the locations that fan out.
    labels: Vec<String>,
    metrics: Option<Zone<Board>>,
}

#[derive(Default)]
pub struct LocationConf {
    overrides: Overrides,
    declared: Option<Rc<Declared>>,
    pub content: Option<Content>,
}

pub enum Content {
    Fanout(Box<Location>),
    Compute(Compute),
    Metrics,
}

impl MainConf {
    pub(super) fn init(&mut self, conf: &Conf) -> Result<(), String> {
        self.hosts = Hosts::new(conf);
        Ok(())
    }

    /// Present if any location serves it.
    pub fn board(&self) -> Option<&Board> {
        self.metrics.as_ref()?.get()
    }

    /// Gives each location its counters before the workers start, so that they never race to.
    pub(super) fn label_metrics(&self) {
        if let Some(board) = self.board() {
            for label in &self.labels {
                board.location(label);
            }
        }
    }

    fn add_metrics(&mut self, conf: &Conf) -> Result<(), String> {
        if self.metrics.is_none() {
            self.metrics = Some(Zone::add(conf, "fanout_metrics", Module::module())?);
        }
        Ok(())
    }
}

impl LocationConf {
    pub(super) fn merge(
        &mut self,
        parent: &Self,
        main: &mut MainConf,
        conf: &Conf,
    ) -> Result<(), String> {
        self.overrides.inherit(&parent.overrides);

        let mut block = conf.block();
        if self.declared.is_none() && block.is_conditional() && block.handler().is_none() {
            self.declared = parent.declared.clone();
            // An `if` keeps its location's handler by itself.
            if self.declared.is_some() && block.is_limit_except() {
                block.set_handler(handler::content);
            }
        }

        let Some(declared) = &self.declared else { return Ok(()) };
        if !handler::is_ours(block.handler()) {
            return Err(format!(
                "another directive replaces the content of this location in {}",
                declared.position
            ));
        }

        main.in_use = true;
        self.content = Some(compile::content(declared, self.overrides.settle(), main, conf)?);
        Ok(())
    }
}
