//! Gives a location's requests what the balancers of their upstreams need.

use std::rc::Rc;

use foldhash::HashMap;

use super::declared::Declared;
use super::error::Error;
use super::variables::Variables;
use crate::location::{Kind, Tasks};
use crate::request::{Destination, Origin, Piece, Scheme, Template, UpstreamKey};
use crate::upstream::{Balancer, Hosts};

/// `fanout_each` chooses no server, and `hash=` takes the place of the upstream's own method.
pub fn link(
    tasks: &mut Tasks,
    declared: &Declared,
    hosts: &Hosts,
    variables: &mut Variables,
) -> Result<(), Error> {
    let list = match tasks {
        Tasks::Directives(list) => list,
        Tasks::Batch(gateway) => {
            let origins = Vec::from_iter(gateway.bounds.origins());
            let keys = keys(Some(&origins), false, hosts, variables);
            gateway.envelope.upstream_keys = keys.map_err(|it| it.at(&declared.position))?;
            return Ok(());
        }
    };

    for (group, task) in list.groups.iter_mut().zip(&declared.tasks) {
        let pattern = &mut group.pattern;
        if !matches!(group.kind, Kind::Each) && pattern.hash.is_none() {
            let is_known = matches!(pattern.target, Destination::Allowed(..))
                || pattern.target.fixed_origin().is_some();
            let origins = Vec::from_iter(pattern.target.origins());
            let is_tls = pattern.target.may_be(Scheme::is_tls);
            let keys = keys(is_known.then_some(&origins), is_tls, hosts, variables);
            pattern.envelope.upstream_keys = keys.map_err(|it| it.at(&task.position))?;
        }
        group.constant = pattern.constant().map(Rc::new);
    }
    Ok(())
}

/// With no `origins`, the host comes from a variable, and may be any upstream. `is_tls` is for that case.
fn keys(
    origins: Option<&[&Rc<Origin>]>,
    is_tls: bool,
    hosts: &Hosts,
    variables: &mut Variables,
) -> Result<HashMap<Rc<str>, UpstreamKey>, Error> {
    let mut keys = HashMap::default();
    for (name, balancer) in hosts.upstreams.balancers() {
        let named = origins.map(|all| all.iter().find(|it| it.upstream_name() == Some(name)));
        let (host, is_tls) = match named {
            Some(Some(origin)) => (&*origin.host_header, origin.scheme.is_tls()),
            Some(None) => continue,
            None => (&**name, is_tls),
        };
        let key = match balancer {
            Balancer::Hash(kind, key) => {
                UpstreamKey::Hash(*kind, template(key, host, is_tls, variables)?)
            }
            Balancer::Unknown(directive) if origins.is_none() => {
                UpstreamKey::Unknown(directive.clone())
            }
            Balancer::Unknown(directive) => {
                return Err(Error::Balancer(name.to_string(), directive.clone()));
            }
            _ => continue,
        };
        keys.insert(name.clone(), key);
    }
    Ok(keys)
}

/// A key can have only nginx's variables. Two of those have values only under `proxy_pass`.
fn template(
    key: &str,
    host: &str,
    is_tls: bool,
    variables: &mut Variables,
) -> Result<Template, Error> {
    Template::parse_pieces(key, |name| match &*name.to_ascii_lowercase() {
        "proxy_host" => Ok(Piece::Text(host.into())),
        "proxy_port" => Ok(Piece::Text(if is_tls { "443" } else { "80" }.into())),
        name => variables.nginx_variable(name.into()).map(Piece::Slot),
    })
}
