//! In place of `tls`, for an nginx without SSL: one reference to it would keep the module from loading.

use super::conf::Conf;
use super::error::Error;
use super::peer::Peer;

pub enum Context {}

impl Context {
    pub fn new(_: &Conf, _: bool, _: Option<&str>, _: Option<[&str; 2]>) -> Result<Self, Error> {
        Err(Error::NoSsl)
    }

    pub async fn handshake(
        &self,
        _: &mut Peer,
        _: &str,
        _: Option<&[String; 2]>,
    ) -> Result<(), Error> {
        match *self {}
    }
}
