//! A `fanout_trace` directive, and the collector that it names.

use std::cell::OnceCell;
use std::rc::Rc;

use indexmap::IndexMap;

use super::error::Error;
use super::tls::{self, Contexts};
use super::values::{self, once, parameter};
use crate::location::{Overrides, Settings};
use crate::nginx::conf::{Conf, Position};
use crate::nginx::resolver::NginxResolver;
use crate::proto::Tls;
use crate::request::{Prefix, Template, TlsTemplate};
use crate::telemetry::Collector;
use crate::upstream::Hosts;

/// OpenTelemetry's conventions name this list, and the variable that replaces it.
const KNOWN_METHODS: &str = "GET,HEAD,POST,PUT,DELETE,CONNECT,OPTIONS,TRACE,PATCH,QUERY";
const KNOWN_METHODS_VARIABLE: &str = "OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS";

pub struct Trace {
    url: Prefix,
    service: String,
    ratio: f64,
    position: Position,
    collector: OnceCell<usize>,
}

/// By their URL, service, TLS and resolver. Blocks that say the same share one, and so its queue.
pub type Collectors = IndexMap<(String, String, Option<Rc<Tls>>, Option<NginxResolver>), Collector>;

impl Trace {
    pub fn read(args: &[&str], conf: &Conf) -> Result<Self, Error> {
        let url = Prefix::parse(args[0]).ok().filter(|url| !url.origin.scheme.is_grpc());
        let expected = "an http:// or https:// URL, with no variable and no query";
        let url = url.ok_or_else(|| values::invalid(args[0], expected))?;

        let (mut service, mut ratio) = (None, None);
        for text in &args[1..] {
            match parameter(text) {
                ("service", Some(name)) if name.is_empty() || name.contains('$') => {
                    return Err(values::invalid(text, "a name without variables"));
                }
                ("service", Some(name)) => once(&mut service, name, text)?,
                ("ratio", Some(value)) => {
                    let number = value.parse().ok().filter(|it| (0.0..=1.0).contains(it));
                    let invalid = || values::invalid(value, "a number from 0 to 1");
                    once(&mut ratio, number.ok_or_else(invalid)?, text)?;
                }
                _ => return Err(Error::Parameter(text.to_string())),
            }
        }

        let (service, ratio) = (service.unwrap_or("nginx").into(), ratio.unwrap_or(1.0));
        Ok(Self { url, service, ratio, position: conf.position(), collector: OnceCell::new() })
    }

    /// The number of its collector, and the share of new traces that it gets.
    pub fn get(&self) -> Option<(usize, f64)> {
        Some((*self.collector.get()?, self.ratio))
    }

    /// Makes its collector, with the `overrides` of the first block that asks: the one where it stands.
    pub fn add_collector(
        &self,
        overrides: &Overrides,
        (collectors, hosts, contexts): (&mut Collectors, &mut Hosts, &mut Contexts),
        conf: &Conf,
    ) -> Result<(), Error> {
        if self.collector.get().is_none() {
            let collector = self.collector(&overrides.settle(), hosts, contexts, conf);
            let collector = collector.map_err(|error| error.at(&self.position))?;

            let url = format!("{}{}", self.url.origin, self.url.path);
            let key = (url, self.service.clone(), collector.tls.clone(), conf.block().resolver());
            let entry = collectors.entry(key);
            self.collector.get_or_init(|| entry.index());
            entry.or_insert(collector);
        }
        Ok(())
    }

    fn collector(
        &self,
        settings: &Settings,
        hosts: &mut Hosts,
        contexts: &mut Contexts,
        conf: &Conf,
    ) -> Result<Collector, Error> {
        let (origin, resolver) = (&self.url.origin, conf.block().resolver());
        hosts.declare(origin, resolver.is_some(), false)?;

        // Spans belong to no request, so the settings that have variables are left out.
        let tls = origin.scheme.is_tls().then(|| {
            let identity = tls::identity(settings)?.filter(|files| !files.concat().contains('$'));
            let context = contexts.find(settings, identity, conf)?;
            let name =
                Template::parse(&settings.ssl_name, |it| Err(Error::UnknownVariable(it.into())));
            let template = TlsTemplate { context, name: name.unwrap_or_default(), identity: None };
            Ok::<_, Error>(Rc::new(template.build(origin, &<_>::default())?))
        });

        let methods = std::env::var(KNOWN_METHODS_VARIABLE).unwrap_or(KNOWN_METHODS.into());
        Ok(Collector {
            url: self.url.clone(),
            tls: tls.transpose()?,
            resolver: resolver.map(|it| Rc::new(it) as _),
            service: self.service.clone(),
            methods: methods.split(',').map(|method| method.trim().into()).collect(),
        })
    }
}
