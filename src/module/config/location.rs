//! What one block holds. `handler` is the module's content handler throughout.

use std::rc::Rc;
use std::time::Duration;

use super::content::Content;
use super::declared::{Alone, Declared};
use super::error::Error;
use super::main::MainConf;
use super::{checks, compile, persist, proxy, watching};
use crate::location::Overrides;
use crate::nginx::conf::{Block, Conf, Handler, Position};

#[derive(Default)]
pub struct LocationConf {
    pub overrides: Overrides,
    pub watching: watching::Directives,
    /// Of `fanout_every`, which no block inherits.
    pub period: Option<(Duration, Position)>,
    proxy: proxy::Directives,
    /// See `persist::nesting`.
    nesting: String,
    declared: Option<Rc<Declared>>,
    pub content: Option<Content>,
}

impl LocationConf {
    /// Whether a directive of another module matters to this one.
    pub fn overhears(name: &str) -> bool {
        name == "expires" || proxy::is_directive(name)
    }

    /// Notes such a directive, which nginx is about to read.
    pub fn overhear(&mut self, conf: &Conf) {
        match conf.name_and_first_word() {
            (name, value) if name == "expires" => self.overrides.expires = Some(value != "off"),
            (name, _) => self.proxy.add(&name, conf.position()),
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

        let declared = self.declared.get_or_insert_with(|| Declared::new(conf).into());
        Ok(Rc::get_mut(declared).expect("shared only once merged"))
    }

    /// Once the block has inherited all. The `http` block is never merged.
    pub fn add_collector(&self, main: &mut MainConf, conf: &Conf) -> Result<(), Error> {
        let MainConf { collectors, hosts, tls, .. } = main;
        let Some(trace) = self.watching.trace() else { return Ok(()) };
        trace.add_collector(&self.overrides, (collectors, hosts, tls), conf)
    }

    pub fn merge(
        &mut self,
        parent: &Self,
        main: &mut MainConf,
        conf: &Conf,
        handler: Handler,
    ) -> Result<(), Error> {
        if let Some(declared) = &self.declared {
            checks::own_settings(declared, &self.overrides)
                .map_err(|it| it.at(&declared.position))?;
        }
        let counts_no_retries = self.overrides.retry_count == Some(None);
        self.overrides.inherit(&parent.overrides);
        self.proxy.inherit(&parent.proxy);
        self.watching.inherit(&parent.watching);
        self.add_collector(main, conf)?;
        self.nesting = persist::nesting(&parent.nesting, conf);
        if let Some((_, position)) = &self.period {
            checks::periodic(self.declared.as_deref()).map_err(|it| it.at(position))?;
        }

        let mut block = conf.block();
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
        if matches!(declared.alone, None | Some(Alone::Batch(_))) {
            main.proxy_settings.extend(self.proxy.own());
        }
        if counts_no_retries {
            checks::retries_without_count(declared, &self.overrides)
                .map_err(|it| it.at(&declared.position))?;
        }

        let period = self.period.as_ref().map(|it| it.0);
        let block = compile::LocationBlock {
            declared,
            watching: &self.watching,
            nesting: &self.nesting,
            period,
        };
        self.content = Some(compile::content(&block, &self.overrides, main, conf)?);
        Ok(())
    }
}

fn is_taken(block: &Block, handler: Handler) -> bool {
    block.handler().is_some_and(|other| !std::ptr::fn_addr_eq(other, handler))
}
