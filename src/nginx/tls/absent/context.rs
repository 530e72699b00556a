//! This replaces `tls/context.rs` for an nginx without SSL, where any reference to an SSL
//! function would keep the module from loading.

use super::options::{Passwords, TlsOptions};
use crate::nginx::conf::Conf;
use crate::nginx::error::Error;
use crate::nginx::socket::Socket;
use crate::proto::{Address, Tls, Transport};

pub enum TlsContext {}

impl TlsContext {
    pub fn read_passwords(_: &Conf, _: &str) -> Result<Passwords, Error> {
        Err(Error::NoSsl)
    }

    pub fn new(_: &Conf, _: &TlsOptions) -> Result<Self, Error> {
        Err(Error::NoSsl)
    }

    pub async fn handshake(
        &self,
        _: &mut Socket,
        _: &Address,
        _: &Transport,
        _: &Tls,
    ) -> Result<(), Error> {
        match *self {}
    }
}
