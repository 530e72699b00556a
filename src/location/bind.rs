//! `fanout_bind`.

use std::rc::Rc;

use crate::log::{Level, Log};
use crate::proto::Bind;
use crate::request::{Scope, Template};
use crate::throttle;

pub struct LocalAddress {
    pub address: Template,
    pub transparent: bool,
}

impl LocalAddress {
    /// As with `proxy_bind`, a value that is empty or no address binds nothing.
    pub fn evaluate(&self, scope: &Scope, log: &Log) -> Option<Rc<Bind>> {
        let value = self.address.render(scope).ok().filter(|value| !value.is_empty())?;
        let text = String::from_utf8_lossy(&value);

        let bind = Bind::parse(&text, self.transparent);
        if bind.is_none() && throttle::admits(log, Level::Error) {
            log.write(Level::Error, format_args!("fanout_bind: invalid local address {text:?}"));
        }
        bind.map(Rc::new)
    }
}
