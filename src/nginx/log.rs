//! The error log.

use std::cell::{Cell, UnsafeCell};
use std::fmt::{self, Write};
use std::ptr;

use nginx_sys::{
    NGX_LOG_ALERT, NGX_LOG_CRIT, NGX_LOG_DEBUG, NGX_LOG_DEBUG_HTTP, NGX_LOG_EMERG, NGX_LOG_ERR,
    NGX_LOG_INFO, NGX_LOG_NOTICE, NGX_LOG_WARN, ngx_log_t, ngx_uint_t,
};

use super::error::Error;
use super::ffi::guard;
use crate::log::{Level, Writer};

/// A log that lasts as long as the configuration.
#[derive(Clone, Copy)]
pub struct ErrorLog(*mut ngx_log_t);

impl ErrorLog {
    /// # Safety
    /// `log` must outlive every use of the result.
    pub(super) unsafe fn new(log: *mut ngx_log_t) -> Self {
        Self(log)
    }

    /// The log of the main context.
    pub fn main() -> Self {
        Self(ngx::log::ngx_cycle_log().as_ptr())
    }

    pub(super) fn as_ptr(self) -> *mut ngx_log_t {
        self.0
    }
}

impl Writer for ErrorLog {
    fn write(&self, level: Level, message: fmt::Arguments) {
        if self.shows(level) {
            let mut line = OneLine(String::new());
            let _ = line.write_fmt(message);
            // SAFETY: the log is alive; nginx cuts a message that is too long.
            unsafe { ngx::log::log_error(number(level), self.0, 0, line.0.as_bytes()) };
        }
    }

    fn shows(&self, level: Level) -> bool {
        // SAFETY: the log is alive.
        let own = unsafe { (*self.0).log_level };
        match level {
            Level::Debug => own & NGX_LOG_DEBUG_HTTP as ngx_uint_t != 0,
            _ => own >= number(level),
        }
    }
}

fn number(level: Level) -> ngx_uint_t {
    (match level {
        Level::Emerg => NGX_LOG_EMERG,
        Level::Alert => NGX_LOG_ALERT,
        Level::Error => NGX_LOG_ERR,
        Level::Warn => NGX_LOG_WARN,
        Level::Notice => NGX_LOG_NOTICE,
        Level::Info => NGX_LOG_INFO,
        Level::Debug => NGX_LOG_DEBUG,
    }) as ngx_uint_t
}

struct OneLine(String);

impl Write for OneLine {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for c in text.chars() {
            match c.is_control() {
                true => self.0.extend(c.escape_default()),
                false => self.0.push(c),
            }
        }
        Ok(())
    }
}

pub fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        ErrorLog::main().write(Level::Alert, format_args!("{panic}"))
    }));
}

/// A log for outgoing connections. nginx says why a call on one failed only by logging it, so this
/// keeps the last message. Faults of the machine also go to the main log.
#[repr(C)]
pub(super) struct ConnectionLog {
    /// This field comes first, so that a pointer to it is also a pointer to the whole struct.
    log: UnsafeCell<ngx_log_t>,
    message: Cell<String>,
}

impl ConnectionLog {
    pub fn new() -> Self {
        let log = ngx_log_t {
            log_level: NGX_LOG_INFO as ngx_uint_t,
            writer: Some(listen),
            // SAFETY: every field is a number, a pointer or an optional function.
            ..unsafe { std::mem::zeroed() }
        };
        Self { log: log.into(), message: Cell::default() }
    }

    /// Connections can share this log if they fail only in our own calls, which read it at once.
    pub fn shared() -> &'static Self {
        thread_local! {
            static SHARED: &'static ConnectionLog = Box::leak(ConnectionLog::new().into());
        }
        SHARED.with(|&shared| shared)
    }

    pub fn as_ptr(&self) -> *mut ngx_log_t {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// Returns the last message that nginx logged here, or else `fallback`.
    pub fn last_error(&self, fallback: &str) -> Error {
        let message = self.message.take();
        Error::Logged(if message.is_empty() { fallback.to_owned() } else { message })
    }
}

unsafe extern "C" fn listen(log: *mut ngx_log_t, level: ngx_uint_t, line: *mut u8, len: usize) {
    // SAFETY: nginx passes the log that has this writer, and the line that it has just formatted.
    let (log, line) =
        unsafe { (&*log.cast::<ConnectionLog>(), &*ptr::slice_from_raw_parts(line, len)) };

    guard(|| {
        let line = String::from_utf8_lossy(line);
        // "2026/01/01 00:00:00 [error] 1#0: message\n"
        let message = line.split_once(": ").map_or("", |(_, message)| message.trim_end());
        if level < NGX_LOG_CRIT as ngx_uint_t {
            ErrorLog::main().write(Level::Alert, format_args!("{message}"));
        }
        log.message.set(message.to_owned());
    });
}
