//! A response body that is sent as it is made, no faster than the client reads.

use std::ptr;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use nginx_sys::{
    NGX_HTTP_FLUSH, NGX_HTTP_LAST, NGX_HTTP_REQUEST_TIME_OUT, ngx_buf_t, ngx_chain_t,
    ngx_create_temp_buf, ngx_handle_write_event, ngx_http_output_filter, ngx_http_request_t,
    ngx_http_run_posted_requests, ngx_http_send_special, ngx_int_t, ngx_tcp_nodelay,
};

use super::ffi::{ERROR, OK};
use super::headers;
use super::response::{self, Responder};
use super::timer::Sleep;
use crate::log::Level;
use crate::proto::{Head, Headers};

const BUFFER: usize = 32 * 1024;

pub struct StreamedBody<'a> {
    responder: &'a Responder,
    /// The buffer is in the request's pool, and is refilled once the filters are done with it.
    /// It is null if the response has no body.
    buffer: *mut ngx_buf_t,
    /// The timer for `send_timeout`, and how many bytes had been sent when it started.
    stall: Option<(Sleep, nginx_sys::off_t)>,
}

impl<'a> StreamedBody<'a> {
    /// Sends the head: at once with `flush`, and otherwise in one packet with the first bytes.
    pub fn start(
        responder: &'a Responder,
        head: &Head,
        length: Option<usize>,
        flush: bool,
    ) -> Self {
        let mut writer = Self { responder, buffer: ptr::null_mut(), stall: None };

        if let (true, Some(r)) = (responder.send_head(head, length), responder.request()) {
            // SAFETY: the request is alive.
            unsafe {
                (*r).write_event_handler = Some(response::on_write);
                // Otherwise a small piece would wait for the client to acknowledge the one before.
                if response::location(r).tcp_nodelay != 0 {
                    ngx_tcp_nodelay((*r).connection);
                }
                writer.buffer = ngx_create_temp_buf((*r).pool, BUFFER);
                writer.check(match writer.buffer.is_null() {
                    true => ERROR,
                    false if flush => ngx_http_send_special(r, NGX_HTTP_FLUSH as _),
                    false => OK,
                });
            }
        }
        writer
    }

    /// Waits until earlier bytes are sent, and then takes some of `bytes`. If nobody will read
    /// them, it discards them all.
    pub fn poll_write(&mut self, cx: &mut Context, bytes: &[u8]) -> Poll<usize> {
        ready!(self.poll_flush(cx));
        let Some(r) = self.open().filter(|_| !bytes.is_empty()) else {
            return Poll::Ready(bytes.len());
        };

        let size = bytes.len().min(BUFFER);
        // SAFETY: the request is alive, and the filters are done with the buffer.
        unsafe {
            let buffer = &mut *self.buffer;
            buffer.start.copy_from_nonoverlapping(bytes.as_ptr(), size);
            (buffer.pos, buffer.last) = (buffer.start, buffer.start.add(size));
            buffer.set_flush(1);
            let mut chain = ngx_chain_t { buf: buffer, next: ptr::null_mut() };
            self.check(ngx_http_output_filter(r, &mut chain));
        }
        Poll::Ready(size)
    }

    /// Waits until all that was written is sent, or the request has ended.
    pub fn poll_flush(&mut self, cx: &mut Context) -> Poll<()> {
        let _ = self.responder.poll_ended(cx);

        // SAFETY: `blocked` returns only a live request, and is asked again after each call that
        // can end it.
        unsafe {
            // `limit_rate` sets `delayed`, and a timer of its own.
            let delayed = |r: *mut ngx_http_request_t| (*(*(*r).connection).write).delayed() != 0;
            if let Some(r) = self.blocked().filter(|&r| !delayed(r)) {
                self.check(ngx_http_output_filter(r, ptr::null_mut()));
            }
            let Some(r) = self.blocked() else {
                self.stall = None;
                return Poll::Ready(());
            };

            let (c, location) = ((*r).connection, response::location(r));
            if ngx_handle_write_event((*c).write, location.send_lowat) != OK {
                self.responder.finalize(ERROR);
                return Poll::Ready(());
            }

            // A subrequest that waits for its turn is not held up by the client.
            if delayed(r) || (*c).data != r.cast() {
                self.stall = None;
                return Poll::Pending;
            }

            self.stall.take_if(|(_, sent)| *sent != (*c).sent);
            let timeout = Duration::from_millis(location.send_timeout as u64);
            let (sleep, _) = self.stall.get_or_insert_with(|| (Sleep::after(timeout), (*c).sent));
            ready!(sleep.poll_unpin(cx));

            self.responder.log().write(Level::Info, format_args!("client timed out"));
            (*c).set_timedout(1);
            self.responder.finalize(NGX_HTTP_REQUEST_TIME_OUT as ngx_int_t);
        }
        Poll::Ready(())
    }

    /// Ends the request. nginx sends what is still buffered.
    pub fn finish(self, trailers: Option<&Headers>) {
        // SAFETY: the request is alive.
        let last = |r| unsafe {
            let added = trailers.map_or(Ok(()), |trailers| headers::add_trailers(r, trailers));
            added.map_or(ERROR, |()| ngx_http_send_special(r, NGX_HTTP_LAST as _))
        };
        self.responder.finalize(self.open().map_or(OK, last));
    }

    pub fn abort(self) {
        self.responder.abort();
    }

    pub fn wants_body(&self) -> bool {
        self.open().is_some()
    }

    /// Returns the request if it is alive and its response has a body.
    fn open(&self) -> Option<*mut ngx_http_request_t> {
        self.responder.request().filter(|_| !self.buffer.is_null())
    }

    fn blocked(&self) -> Option<*mut ngx_http_request_t> {
        // SAFETY: the buffer lives as long as the request.
        self.open().filter(|&r| unsafe {
            (*self.buffer).pos != (*self.buffer).last
                || r == (*r).main && (*(*r).connection).buffered() != 0
        })
    }

    /// Acts on what the output filters returned.
    fn check(&self, status: ngx_int_t) {
        if status == ERROR {
            self.responder.finalize(ERROR);
        } else if let Some(r) = self.responder.request() {
            // SAFETY: the request is alive. A filter may have posted a subrequest.
            unsafe { ngx_http_run_posted_requests((*r).connection) };
        }
    }
}
