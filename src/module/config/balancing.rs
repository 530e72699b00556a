//! Gives a location's requests what the balancers of their upstreams need.

use std::rc::Rc;

use foldhash::HashMap;

use super::declared::Declared;
use super::error::Error;
use super::variables::Variables;
use crate::location::{Kind, Tasks};
use crate::request::{Destination, Origin, UpstreamKey};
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
            let keys = keys(Some(&origins), hosts, variables);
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
            let keys = keys(is_known.then_some(&origins), hosts, variables);
            pattern.envelope.upstream_keys = keys.map_err(|it| it.at(&task.position))?;
        }
        group.constant = pattern.constant().map(Rc::new);
    }
    Ok(())
}

/// With no `origins`, the host comes from a variable, and may be any upstream.
fn keys(
    origins: Option<&[&Rc<Origin>]>,
    hosts: &Hosts,
    variables: &mut Variables,
) -> Result<HashMap<Rc<str>, UpstreamKey>, Error> {
    let mut keys = HashMap::default();
    for (name, balancer) in hosts.upstreams.balancers() {
        let key = match (balancer, origins) {
            (_, Some(origins)) if origins.iter().all(|it| it.upstream_name() != Some(name)) => {
                continue;
            }
            (Balancer::Hash(kind, key), _) => {
                UpstreamKey::Hash(*kind, variables.nginx_template(key)?)
            }
            (Balancer::Unknown(directive), None) => UpstreamKey::Unknown(directive.clone()),
            (Balancer::Unknown(directive), Some(_)) => {
                return Err(Error::Balancer(name.to_string(), directive.clone()));
            }
            _ => continue,
        };
        keys.insert(name.clone(), key);
    }
    Ok(keys)
}
