//! In place of `tls`, for an nginx without SSL: one reference to it would keep the module from loading.

use nginx_sys::ngx_connection_t;

use super::conf::Conf;
use super::peer::Peer;

pub enum Context {}

impl Context {
    pub fn new(_: &Conf, _: bool, _: Option<&str>, _: Option<[&str; 2]>) -> Result<Self, String> {
        Err("https needs an nginx built with --with-http_ssl_module".into())
    }

    pub async fn handshake(
        &self,
        _: &mut Peer,
        _: &str,
        _: Option<&[String; 2]>,
    ) -> Result<(), String> {
        match *self {}
    }
}

pub(super) unsafe fn close(_: *mut ngx_connection_t) {}
