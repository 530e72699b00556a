//! The error log.

use std::cell::Cell;
use std::fmt::{self, Write};
use std::ptr;

use nginx_sys::{
    NGX_LOG_ALERT, NGX_LOG_CRIT, NGX_LOG_EMERG, NGX_LOG_ERR, NGX_LOG_INFO, NGX_LOG_NOTICE,
    NGX_LOG_WARN, ngx_log_t, ngx_uint_t,
};

use super::guard;

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Level {
    Emerg = NGX_LOG_EMERG,
    Alert = NGX_LOG_ALERT,
    Error = NGX_LOG_ERR,
    Warn = NGX_LOG_WARN,
    Notice = NGX_LOG_NOTICE,
    Info = NGX_LOG_INFO,
}

/// A log that lasts as long as the configuration.
#[derive(Clone, Copy)]
pub struct Log(*mut ngx_log_t);

impl Log {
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

    /// Writes one line, whatever is in `message`.
    pub fn write(self, level: Level, message: fmt::Arguments) {
        // SAFETY: the log is alive.
        if unsafe { (*self.0).log_level } < level as ngx_uint_t {
            return;
        }
        let mut line = OneLine(String::new());
        let _ = line.write_fmt(message);
        // SAFETY: as above; nginx cuts a message that is too long.
        unsafe { ngx::log::log_error(level as ngx_uint_t, self.0, 0, line.0.as_bytes()) };
    }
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
        Log::main().write(Level::Alert, format_args!("{panic}"))
    }));
}

thread_local! {
    static COMPLAINT: Cell<String> = const { Cell::new(String::new()) };
}

/// A log for outgoing connections. nginx says why a call on one failed only by logging it, so this
/// keeps the last message for [`complaint`]. Faults of the machine also go to the main log.
pub(super) fn listening() -> *mut ngx_log_t {
    static mut LOG: ngx_log_t = ngx_log_t {
        log_level: NGX_LOG_INFO as ngx_uint_t,
        writer: Some(listen),
        // SAFETY: every field is a number, a pointer or an optional function.
        ..unsafe { std::mem::zeroed() }
    };
    &raw mut LOG
}

/// What nginx last logged to the listening log, or else `fallback`.
pub(super) fn complaint(fallback: &str) -> String {
    Some(COMPLAINT.take()).filter(|text| !text.is_empty()).unwrap_or_else(|| fallback.to_owned())
}

unsafe extern "C" fn listen(_: *mut ngx_log_t, level: ngx_uint_t, line: *mut u8, len: usize) {
    guard(|| {
        // SAFETY: nginx passes the line that it has just formatted.
        let line = String::from_utf8_lossy(unsafe { &*ptr::slice_from_raw_parts(line, len) });
        // "2026/01/01 00:00:00 [error] 1#0: message\n"
        let message = line.split_once(": ").map_or("", |(_, message)| message.trim_end());
        if level < NGX_LOG_CRIT as ngx_uint_t {
            Log::main().write(Level::Alert, format_args!("{message}"));
        }
        COMPLAINT.set(message.to_owned());
    });
}
