//! nginx's timers and connections.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;

use super::types::{Capacity, ConnectError, Shutdown};
pub use crate::nginx::driver::spawn;
pub use crate::nginx::process::is_alive;
use crate::nginx::process::{self, Stage};
pub use crate::nginx::sockaddr::listens_at;
pub use crate::nginx::socket::Socket;
pub use crate::nginx::timer::{Sleep, system_uptime, turn_millis};
use crate::nginx::tls::TlsContext;
use crate::nginx::{Error, capacity};
use crate::proto::{Address, Bind, Transport};

/// What the runtime needs from the configuration.
pub struct RuntimeConf {
    /// `Tls::context` is an index into these.
    pub tls_contexts: Vec<&'static TlsContext>,
    /// Gets the key of an idle socket whenever something may have arrived on it.
    pub on_idle_event: fn(usize),
}

thread_local! {
    static CONF: OnceCell<&'static RuntimeConf> = const { OnceCell::new() };
}

pub fn configure(conf: RuntimeConf) {
    CONF.with(|own| _ = own.set(Box::leak(conf.into())));
}

fn conf() -> &'static RuntimeConf {
    CONF.with(|conf| *conf.get().expect("the worker has started"))
}

pub fn now() -> Instant {
    Instant::now()
}

pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep::until(deadline)
}

/// Returns how far the worker's exit has come. Every spawned future is polled when this changes.
pub fn shutdown() -> Option<Shutdown> {
    match process::stage() {
        Stage::Serving => None,
        Stage::Exiting => Some(Shutdown::Graceful),
        Stage::Overdue | Stage::Gone => Some(Shutdown::Overdue),
    }
}

pub fn capacity() -> Capacity {
    let (free, total) = capacity::connections();
    Capacity { free, total }
}

/// Works like `capacity`, but also counts as free the idle connections that nginx would close.
pub fn room() -> Capacity {
    let Capacity { free, total } = capacity();
    Capacity { free: free + capacity::closable(), total }
}

/// Ends in `None` if the connection is not made within `timeout`.
pub fn connect(
    address: &Address,
    bind: Option<&Bind>,
    timeout: Option<Duration>,
) -> Result<impl Future<Output = Result<Option<Socket>, ConnectError>> + use<>, ConnectError> {
    let failed = |error| connect_error(&error, false);
    let socket = Socket::start(address, bind, conf().on_idle_event).map_err(failed)?;
    Ok(socket.connected(timeout).map_err(failed))
}

/// Completes a TLS handshake, if `transport` has TLS.
pub async fn handshake(
    socket: &mut Socket,
    address: &Address,
    transport: &Transport,
) -> Result<(), ConnectError> {
    let Some(tls) = &transport.tls else { return Ok(()) };
    let context = conf().tls_contexts[tls.context];
    context.handshake(socket, address, transport, tls).await.map_err(|it| connect_error(&it, true))
}

fn connect_error(error: &Error, is_in_handshake: bool) -> ConnectError {
    let (text, public_text) = (error.to_string(), without_names(error, is_in_handshake));
    ConnectError { text, public_text, is_in_handshake, is_local: matches!(error, Error::Local(_)) }
}

fn without_names(error: &Error, is_in_handshake: bool) -> Option<String> {
    Some(match error {
        Error::Local(error) => without_names(error, is_in_handshake)?,
        Error::Untrusted { reason, .. } => format!("certificate not accepted: {reason}"),
        Error::TlsName(_) => "cannot use the TLS name".into(),
        // As in `cannot load certificate "/etc/certs/shop.example.crt": ...`.
        Error::Logged(text) if is_in_handshake => {
            text.split_once('"')?.0.trim_end_matches([' ', '(']).into()
        }
        // As in `connect() to 10.0.0.9:80 failed (101: Network is unreachable)`.
        Error::Logged(text) => {
            let (call, (_, reason)) = (text.split('(').next()?, text.rsplit_once(" failed ")?);
            format!("{call}() failed {reason}")
        }
        _ => return None,
    })
}
