//! The configuration of one block. In this file, `handler` is the module's content handler.

use std::rc::Rc;
use std::time::Duration;

use super::checks;
use super::declared::Declared;
use super::error::Error;
use super::main::{FanoutConf, MainConf};
use super::proxy::{self, ProxyDirectives};
use super::watching::WatchDirectives;
use crate::location::Overrides;
use crate::module::compute::Compute;
use crate::nginx::conf::{Block, Conf, Handler, Position, VariableId};
use crate::request::Template;

#[derive(Default)]
pub struct LocationConf {
    pub overrides: Overrides,
    pub watching: WatchDirectives,
    /// The interval of `fanout_every`. No block inherits it.
    pub period: Option<(Duration, Position)>,
    proxy: ProxyDirectives,
    /// The names of the enclosing locations and of this one. They are a part of its `LocationId`.
    pub(super) nesting: String,
    pub(super) declared: Option<Rc<Declared>>,
    pub content: Option<Content>,
}

/// What a location answers with.
pub enum Content {
    Fanout(Rc<FanoutConf>),
    Compute(Compute),
    Metrics,
    /// `prefix` is the size of the location's name.
    Admin {
        prefix: usize,
        may_write: bool,
    },
    Job {
        id: Template,
        variables: Vec<VariableId>,
        intercepts_errors: bool,
    },
}

impl Content {
    pub fn intercepts_errors(&self) -> bool {
        match self {
            Self::Fanout(fanout) => fanout.location.settings.intercept_errors,
            Self::Job { intercepts_errors, .. } => *intercepts_errors,
            Self::Compute(_) | Self::Metrics | Self::Admin { .. } => false,
        }
    }
}

impl LocationConf {
    /// Whether a directive of another module matters to this one.
    pub fn is_relevant(name: &str) -> bool {
        name == "expires" || proxy::split(name).is_some()
    }

    /// Notes a relevant directive of another module, just before nginx reads it.
    pub fn note_directive(&mut self, conf: &Conf) {
        match &conf.lossy_words()[..] {
            [name, value, ..] if name == "expires" => self.overrides.expires = Some(value != "off"),
            words => self.proxy.add(&words[0], conf.position()),
        }
    }

    /// Takes the location's content for this module, and returns what it has declared so far.
    pub fn claim(&mut self, conf: &Conf, handler: Handler) -> Result<&mut Declared, Error> {
        let mut block = conf.block();
        if is_taken(&block, handler) {
            return Err(Error::ContentTaken);
        }
        block.set_handler(handler);
        block.redirect_to_slash();

        let empty = || Declared { position: conf.position(), ..Declared::default() }.into();
        let declared = self.declared.get_or_insert_with(empty);
        Ok(Rc::get_mut(declared).expect("shared only once merged"))
    }

    pub fn merge(
        &mut self,
        parent: &Self,
        main: &mut MainConf,
        conf: &Conf,
        handler: Handler,
    ) -> Result<(), Error> {
        if let Some(declared) = &self.declared {
            checks::own_settings(declared, &self.overrides)?;
        }
        let omits_retry_count = self.overrides.retry_count == Some(None);
        self.overrides.inherit(&parent.overrides);
        self.proxy.inherit(&parent.proxy);
        self.watching.inherit(&parent.watching);
        main.add_collector(&self.watching, &self.overrides, conf)?;

        let mut block = conf.block();
        self.nesting = parent.nesting.clone();
        if !block.is_conditional() && !block.name().is_empty() {
            self.nesting += if block.is_exact() { " =" } else { " " };
            self.nesting += &block.name();
        }
        if let Some((_, position)) = &self.period {
            if self.declared.as_ref().is_none_or(|declared| declared.tasks.is_empty()) {
                return Err(Error::NothingToRepeat.at(position));
            }
        }

        if self.declared.is_none() && block.is_conditional() && block.handler().is_none() {
            self.declared = parent.declared.clone();
            // An `if` keeps its location's handler by itself.
            if self.declared.is_some() && block.is_limit_except() {
                block.set_handler(handler);
            }
        }

        let Some(declared) = &self.declared else { return Ok(()) };
        if is_taken(&block, handler) {
            return Err(Error::ContentReplaced.at(&declared.position));
        }

        main.in_use = true;
        if declared.exclusive.is_none() || declared.is_batch() {
            main.proxy_settings.extend(self.proxy.own());
        }
        // `fanout_retries` may omit its count only if `persist` or a task's `retries=` supplies one.
        let has_retry_count = self.overrides.persists == Some(true)
            || declared.tasks.iter().any(|task| task.retries.is_some());
        if omits_retry_count && !has_retry_count {
            return Err(Error::NoRetryCount.at(&declared.position));
        }
        Ok(())
    }
}

fn is_taken(block: &Block, handler: Handler) -> bool {
    block.handler().is_some_and(|other| !std::ptr::fn_addr_eq(other, handler))
}
