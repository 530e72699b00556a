//! `fanout_spool`, and what a location needs to store its jobs.

use std::time::Duration;

use super::error::Error;
use super::values::{self, once, parameter};
use crate::location::LocationId;
use crate::nginx::conf::Conf;
use crate::spool::SpoolOptions;

pub fn read_spool(args: &[&str], conf: &Conf) -> Result<SpoolOptions, Error> {
    let (mut max_size, mut keep) = (None, None);
    for text in &args[1..] {
        match parameter(text) {
            ("max_size", Some(size)) => once(&mut max_size, values::disk_size(size)?, text)?,
            ("keep", Some(time)) => once(&mut keep, values::time(time)?, text)?,
            _ => return Err(Error::Parameter(text.to_string())),
        }
    }

    let path = args[0].strip_suffix('/').unwrap_or(args[0]);
    if path.is_empty() || path.contains('$') {
        return Err(values::invalid(args[0], "a directory without variables"));
    }
    Ok(SpoolOptions {
        directory: conf.add_directory(path)?,
        max_size: max_size.unwrap_or(1 << 30),
        keep: keep.unwrap_or(Duration::from_secs(24 * 3600)),
    })
}

/// The block being merged and the locations around it, of which `outer` has the others.
pub fn nesting(outer: &str, conf: &Conf) -> String {
    match conf.block() {
        block if block.is_conditional() || block.name().is_empty() => outer.into(),
        block => format!("{outer} {}{}", if block.is_exact() { "=" } else { "" }, block.name()),
    }
}

pub fn id(nesting: &str, conf: &Conf) -> LocationId {
    let [server, address] = conf.server();
    LocationId { server, name: conf.block().name(), within: address + nesting }
}
