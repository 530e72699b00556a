//! nginx's timers and connections, as the engine and the client want them.

use std::task::{Context, Poll};
use std::time::Instant;

use super::config::MainConf;
use crate::client::{Capacity, Endpoint, Network, Stream};
use crate::engine::{Cause, Clock, Failure};
use crate::nginx::peer::Peer;
use crate::nginx::process;
use crate::nginx::timer::Sleep;

pub struct Nginx(pub &'static MainConf);

impl Clock for Nginx {
    type Sleep = Sleep;

    fn now() -> Instant {
        Instant::now()
    }

    fn sleep_until(deadline: Instant) -> Sleep {
        Sleep::until(deadline)
    }
}

impl Stream for Peer {
    fn poll_readable(&mut self, cx: &mut Context) -> Poll<()> {
        Peer::poll_readable(self, cx)
    }
}

impl Network for Nginx {
    type Clock = Self;
    type Stream = Peer;

    async fn connect(&self, endpoint: &Endpoint) -> Result<Peer, Failure> {
        let peer = Peer::connect(&endpoint.address).await;
        let mut peer = peer.map_err(|error| Failure::new(Cause::Connect, error))?;

        if let Some(tls) = &endpoint.tls {
            let context = self.0.tls.get(tls.context);
            let handshake = context.handshake(&mut peer, &tls.name, tls.identity.as_ref()).await;
            handshake.map_err(|error| Failure::new(Cause::Tls, error))?;
        }
        Ok(peer)
    }

    fn capacity(&self) -> Capacity {
        let (free, total) = process::connections();
        Capacity { free, total }
    }

    fn count_connection(&self, reused: bool) {
        self.0.board().inspect(|board| board.count_connection(reused));
    }
}
