//! nginx's timers, threads and connections.

use std::cell::OnceCell;
use std::time::Instant;

use futures_util::future::OptionFuture;

use super::types::{Capacity, ConnectError, Shutdown};
pub use crate::nginx::driver::spawn;
use crate::nginx::process::{self, Stage};
pub use crate::nginx::sockaddr::listens_at;
pub use crate::nginx::socket::Socket;
use crate::nginx::thread::ThreadPool;
pub use crate::nginx::timer::{Sleep, turn_millis};
use crate::nginx::tls::TlsContext;
use crate::nginx::{Error, capacity};
use crate::program::{self, Threads};
use crate::proto::{Address, Transport};

/// What the runtime needs from the configuration.
pub struct RuntimeConf {
    /// `Tls::context` is an index into these.
    pub tls_contexts: Vec<&'static TlsContext>,
    pub threads: Option<&'static ThreadPool>,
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

/// The thread pool for programs.
pub struct ProgramThreads;

impl Threads for ProgramThreads {
    fn run<T: Send + 'static>(
        &self,
        work: impl FnMut() -> T + Send + 'static,
    ) -> impl Future<Output = Result<T, program::Error>> {
        let queued = conf().threads.map(|pool| pool.run(work));
        async {
            let output = OptionFuture::from(queued).await;
            let output = output.unwrap_or_else(|| Err(Error::NoThreads("default".into())));
            output.map_err(|error| program::Error::Overloaded(error.to_string()))
        }
    }
}

/// Connects to `address`. With TLS, it then calls `on_handshake` and completes a handshake.
pub async fn connect(
    address: &Address,
    transport: &Transport,
    on_handshake: impl FnOnce(),
) -> Result<Socket, ConnectError> {
    let socket = Socket::connect(address, transport.bind.as_deref(), conf().on_idle_event).await;
    let mut socket = socket.map_err(|error| connect_error(&error, false))?;

    if let Some(tls) = &transport.tls {
        on_handshake();
        let context = conf().tls_contexts[tls.context];
        let handshake = Box::pin(context.handshake(&mut socket, address, transport, tls));
        handshake.await.map_err(|error| connect_error(&error, true))?;
    }
    Ok(socket)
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
