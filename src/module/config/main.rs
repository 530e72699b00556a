//! What the `http` block holds for all locations.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use foldhash::HashMap;
use indexmap::IndexMap;
use nginx_sys::ngx_module_t;

use super::error::Error;
use super::proxy::ProxySetting;
use super::tls;
use super::watching::{TraceDirective, WatchDirectives, Watching};
use crate::cache::Cache;
use crate::location::{Location, Overrides, Settings};
use crate::nginx::conf::{Conf, VariableId};
use crate::nginx::log::ErrorLog;
use crate::nginx::resolver::NginxResolver;
use crate::nginx::shm::{Shareable, Zone};
use crate::proto::Tls;
use crate::request::{Template, TlsTemplate};
use crate::spool::SpoolOptions;
use crate::telemetry::{Collector, LocationCounters, Metrics};
use crate::upstream::{Balancer, Hosts};
use crate::zone::Tables;

/// OpenTelemetry's conventions name this list, and the variable that replaces it.
const KNOWN_METHODS: &str = "GET,HEAD,POST,PUT,DELETE,CONNECT,OPTIONS,TRACE,PATCH,QUERY";
const KNOWN_METHODS_VARIABLE: &str = "OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS";

const CACHE_SIZE: usize = 32 << 20;

// SAFETY: the metrics are nothing but atomic integers.
unsafe impl Shareable for Metrics {}

// SAFETY: so are the tables.
unsafe impl Shareable for Tables {}

type CollectorKey = (String, String, Option<Rc<Tls>>, Option<NginxResolver>);

#[derive(Default)]
pub struct MainConf {
    pub keepalive: Option<(usize, Option<Duration>)>,
    pub max_runners: Option<usize>,
    pub max_detached: Option<usize>,
    pub max_memory: Option<usize>,
    pub cache_size: Option<usize>,
    pub hosts: Hosts,
    pub tls: tls::Contexts,
    /// Blocks with the same URL, service, TLS and resolver share one collector, and so its queue.
    pub collectors: IndexMap<CollectorKey, Collector>,
    pub spool: Option<SpoolOptions>,
    pub fanouts: Vec<Rc<FanoutConf>>,
    /// Whether the configuration names `$fanout_server_timing`.
    pub ranks_tasks: bool,
    /// Whether there is a spool, or a location with content from this module.
    pub in_use: bool,
    /// The `proxy_*` and `grpc_*` directives that stand in the locations of fan-outs.
    pub proxy_settings: Vec<Rc<ProxySetting>>,
    /// The method of each `upstream` that states one, by the upstream's name in lower case.
    pub balancers: HashMap<String, Balancer>,
    pub has_admin: bool,
    metrics: Option<Zone<Metrics>>,
    tables: Option<Zone<Tables>>,
    cache: Option<Zone<AtomicU64>>,
}

/// A location that fans out, with the parts that only nginx can provide.
pub struct FanoutConf {
    pub location: Location,
    /// `Slot::Variable` is an index into this list.
    pub variables: Vec<VariableId>,
    /// The interval of `fanout_every`.
    pub period: Option<Duration>,
    pub watching: Option<Watching>,
    /// Work that has no client request writes to this log.
    pub error_log: ErrorLog,
    /// Each worker looks up the counters when it first needs them.
    pub counters: OnceCell<LocationCounters<'static>>,
}

impl MainConf {
    pub fn add_metrics(&mut self, conf: &Conf, owner: &'static ngx_module_t) -> Result<(), Error> {
        if self.metrics.is_none() {
            self.metrics = Some(Zone::add(conf, "fanout_metrics", 1, owner)?);
        }
        Ok(())
    }

    /// Returns the metrics if any location has `fanout_metrics`.
    pub fn metrics(&self) -> Option<&Metrics> {
        self.metrics.as_ref()?.get()?.first()
    }

    /// Makes the zone of what the workers share about servers, if anything needs it. All locations
    /// must have been merged.
    pub fn add_tables(&mut self, conf: &Conf, owner: &'static ngx_module_t) -> Result<(), Error> {
        let is_needed = self.shows_servers()
            || self.in_use && self.hosts.upstreams.any_has_zone()
            || self.fanouts.iter().any(|fanout| fanout.location.has_rate());
        self.tables = is_needed.then(|| Zone::add(conf, "fanout_servers", 1, owner)).transpose()?;
        Ok(())
    }

    pub fn tables(&self) -> Option<&Tables> {
        self.tables.as_ref()?.get()?.first()
    }

    /// Makes the zone of the cache, if any task asks for it. All locations must have been merged.
    pub fn add_cache(&mut self, conf: &Conf, owner: &'static ngx_module_t) -> Result<(), Error> {
        let is_needed = self.fanouts.iter().any(|fanout| fanout.location.has_cache());
        let words = self.cache_size.unwrap_or(CACHE_SIZE) / size_of::<AtomicU64>();
        self.cache =
            is_needed.then(|| Zone::add(conf, "fanout_cache", words, owner)).transpose()?;
        Ok(())
    }

    pub fn cache(&'static self) -> Option<Cache> {
        self.cache.as_ref()?.get().map(Cache::new)
    }

    /// Whether any location shows the states of servers.
    pub fn shows_servers(&self) -> bool {
        self.has_admin || self.metrics.is_some()
    }

    /// Gives each location its counters before the workers start, so that they never race to add them.
    pub fn label_metrics(&self) {
        if let Some(metrics) = self.metrics() {
            for fanout in &self.fanouts {
                metrics.location(&fanout.location.name, &fanout.location.names());
            }
        }
    }

    /// Makes the collector of a `fanout_trace`, with the settings of the block where it stands.
    /// That block is the first to call this, so the blocks inside it share the collector.
    pub fn add_collector(
        &mut self,
        watching: &WatchDirectives,
        overrides: &Overrides,
        conf: &Conf,
    ) -> Result<(), Error> {
        if let Some(trace) = watching.trace().filter(|trace| trace.collector.get().is_none()) {
            let collector = self.make_collector(trace, &overrides.settle(), conf);
            let collector = collector.map_err(|error| error.at(&trace.position))?;

            let url = format!("{}{}", trace.url.origin, trace.url.path);
            let key = (url, trace.service.clone(), collector.tls.clone(), conf.block().resolver());
            let entry = self.collectors.entry(key);
            trace.collector.get_or_init(|| entry.index());
            entry.or_insert(collector);
        }
        Ok(())
    }

    fn make_collector(
        &mut self,
        trace: &TraceDirective,
        settings: &Settings,
        conf: &Conf,
    ) -> Result<Collector, Error> {
        let (origin, resolver) = (&trace.url.origin, conf.block().resolver());
        self.hosts.declare(origin, resolver.is_some(), false)?;

        // Spans belong to no request, so the settings that have variables are left out.
        let tls = origin.scheme.is_tls().then(|| {
            let identity = tls::identity(settings)?.filter(|files| !files.concat().contains('$'));
            let context = self.tls.find(settings, identity, conf)?;
            let name =
                Template::parse(&settings.ssl_name, |it| Err(Error::UnknownVariable(it.into())));
            let template = TlsTemplate { context, name: name.unwrap_or_default(), identity: None };
            Ok::<_, Error>(Rc::new(template.build(origin, &<_>::default())?))
        });

        let methods = std::env::var(KNOWN_METHODS_VARIABLE).unwrap_or(KNOWN_METHODS.into());
        Ok(Collector {
            url: trace.url.clone(),
            tls: tls.transpose()?,
            resolver: resolver.map(|it| Rc::new(it) as _),
            service: trace.service.clone(),
            methods: methods.split(',').map(|method| method.trim().into()).collect(),
        })
    }
}
