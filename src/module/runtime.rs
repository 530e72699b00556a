//! nginx's timers, threads and connections, as jobs want them.

use std::io;
use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::future::OptionFuture;

use super::config::MainConf;
use crate::engine::{Cause, Clock, ErrorSource, Failure};
use crate::job::{Runtime, Shutdown};
use crate::nginx::process::{self, Stage};
use crate::nginx::socket::Socket as Stream_;
use crate::nginx::timer::Sleep;
use crate::nginx::{Error, capacity, driver, local};
use crate::program::{self, Threads};
use crate::proto::{Address, Transport};
use crate::upstream::{Capacity, Idle, Network, Socket};

pub struct Nginx {
    pub conf: &'static MainConf,
    /// Leads to `Client::check_idle`.
    pub on_idle: fn(u64),
}

impl Clock for Nginx {
    type Sleep = Sleep;

    fn now() -> Instant {
        Instant::now()
    }

    fn sleep_until(deadline: Instant) -> Sleep {
        Sleep::until(deadline)
    }
}

impl Runtime for Nginx {
    fn shutdown(&self) -> Option<Shutdown> {
        match process::stage() {
            Stage::Serving => None,
            Stage::Exiting => Some(Shutdown::Graceful),
            Stage::Overdue | Stage::Gone => Some(Shutdown::Overdue),
        }
    }
}

impl Threads for Nginx {
    fn run<T: Send + 'static>(
        &self,
        work: impl FnMut() -> T + Send + 'static,
    ) -> impl Future<Output = Result<T, program::Error>> {
        let queued = self.conf.threads.as_ref().map(|pool| pool.run(work));
        async {
            let output = OptionFuture::from(queued).await;
            let output = output.unwrap_or_else(|| Err(Error::NoThreads("default".into())));
            output.map_err(|error| program::Error::Overloaded(error.to_string()))
        }
    }
}

impl Network for Nginx {
    type Clock = Self;
    type Socket = Stream_;

    fn connect(
        &self,
        address: &Address,
        transport: Transport,
        on_handshake: impl FnOnce(),
    ) -> impl Future<Output = Result<Stream_, Failure>> {
        let Self { conf, on_idle } = self;

        async move {
            let peer = Stream_::connect(address, transport.bind.as_deref(), *on_idle).await;
            let mut peer = peer.map_err(|error| failure(Cause::Connect, error))?;

            if let Some(tls) = &transport.tls {
                on_handshake();
                let context = conf.tls.get(tls.context);
                // Boxed, so that other tasks do not carry the space.
                let handshake =
                    Box::pin(context.handshake(&mut peer, address, &transport, tls)).await;
                handshake.map_err(|error| failure(Cause::Tls, error))?;
            }
            Ok(peer)
        }
    }

    fn spawn(&self, work: impl Future<Output = ()> + 'static) {
        driver::spawn(work);
    }

    fn capacity(&self) -> Capacity {
        let (free, total) = capacity::connections();
        Capacity { free, total }
    }

    fn is_own(&self, address: &Address) -> bool {
        local::listens_at(address)
    }

    fn count_connection(&self, reused: bool) {
        self.conf.metrics().inspect(|metrics| metrics.count_connection(reused));
    }
}

fn failure(cause: Cause, error: Error) -> Failure {
    let mut failure = Failure::redacted(cause, &error, without_names(cause, &error));
    failure.error_source = matches!(error, Error::Local(_)).then_some(ErrorSource::Local);
    failure
}

/// What a client may read of an error of connecting, if the error names an address, a host or a file.
fn without_names(cause: Cause, error: &Error) -> Option<String> {
    Some(match (cause, error) {
        (_, Error::Local(error)) => without_names(cause, error)?,
        (_, Error::Untrusted { reason, .. }) => format!("certificate not accepted: {reason}"),
        (_, Error::TlsName(_)) => "cannot use the TLS name".into(),
        // As in `connect() to 10.0.0.9:80 failed (101: Network is unreachable)`.
        (Cause::Connect, Error::Logged(text)) => {
            let (call, (_, reason)) = (text.split('(').next()?, text.rsplit_once(" failed ")?);
            format!("{call}() failed {reason}")
        }
        // As in `cannot load certificate "/etc/certs/shop.example.crt": ...`.
        (_, Error::Logged(text)) => text.split_once('"')?.0.trim_end_matches([' ', '(']).into(),
        _ => return None,
    })
}

impl Socket for Stream_ {
    fn poll_read(&mut self, cx: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        self.poll_read(cx, buffer).map_err(|error| match error {
            Error::Refused(_) => io::Error::new(io::ErrorKind::PermissionDenied, error),
            _ => io::Error::other(error),
        })
    }

    fn poll_write(&mut self, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write(cx, bytes).map_err(io::Error::other)
    }

    fn is_http1(&self) -> bool {
        self.is_http1()
    }

    fn is_wanted(&self) -> bool {
        self.is_wanted()
    }
}

impl Idle for Stream_ {
    fn is_quiet(&mut self) -> bool {
        self.is_quiet()
    }

    fn set_idle(&mut self, key: Option<u64>) {
        self.set_idle(key);
    }
}
