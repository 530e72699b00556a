//! A response body that is sent as it is made, no faster than the client reads.

use std::ptr;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use nginx_sys::{
    NGX_HTTP_FLUSH, NGX_HTTP_LAST, NGX_HTTP_REQUEST_TIME_OUT, ngx_buf_t, ngx_chain_t,
    ngx_handle_write_event, ngx_http_output_filter, ngx_http_request_t,
    ngx_http_run_posted_requests, ngx_http_send_special, ngx_int_t, ngx_tcp_nodelay,
};

use super::ffi::{ERROR, OK};
use super::headers;
use super::memory::MemoryPool;
use super::response::{self, Responder};
use super::timer::Sleep;
use crate::log::Level;
use crate::proto::{Head, Headers};

pub struct StreamedBody<'a> {
    responder: &'a Responder,
    /// The pieces that nginx is sending. They are in the request's pool, since nginx may need them for
    /// longer than this lives. The pointer is null if the response has no body.
    pieces: *mut Vec<Bytes>,
    /// One buffer of that pool for each piece. They are used again once the filters are done with them.
    buffers: Vec<*mut ngx_buf_t>,
    /// The timer for `send_timeout`, and how many bytes had been sent when it started.
    stall: Option<(Sleep, nginx_sys::off_t)>,
}

impl<'a> StreamedBody<'a> {
    /// Sends the head. Without `flush`, nginx may keep it for one packet with the first bytes.
    pub fn start(
        responder: &'a Responder,
        head: &Head,
        length: Option<usize>,
        flush: bool,
    ) -> Self {
        let mut writer =
            Self { responder, pieces: ptr::null_mut(), buffers: Vec::new(), stall: None };

        if let (true, Some(r)) = (responder.send_head(head, length, false), responder.request()) {
            // SAFETY: the request is alive.
            unsafe {
                (*r).write_event_handler = Some(response::on_write);
                // Otherwise a small piece would wait for the client to acknowledge the one before.
                if response::location(r).tcp_nodelay != 0 {
                    ngx_tcp_nodelay((*r).connection);
                }
                writer.pieces =
                    MemoryPool::new((*r).pool).keep(Vec::new()).unwrap_or(ptr::null_mut());
                writer.check(match writer.pieces.is_null() {
                    true => ERROR,
                    false if flush => ngx_http_send_special(r, NGX_HTTP_FLUSH as _),
                    false => OK,
                });
            }
        }
        writer
    }

    /// Sends `pieces` without copying them, or drops them if nobody will read them. `poll_flush` must
    /// have been ready since the last call.
    pub fn write(&mut self, mut pieces: Vec<Bytes>) {
        // nginx takes an empty buffer for a fault.
        pieces.retain(|piece| !piece.is_empty());
        let Some(r) = self.open().filter(|_| !pieces.is_empty()) else { return };

        // SAFETY: the request is alive. The filters are done with the buffers, and they copy the links.
        unsafe {
            assert!((*self.pieces).is_empty(), "the pieces before these have been sent");
            *self.pieces = pieces;
            while self.buffers.len() < (*self.pieces).len() {
                let Ok(buffer) = MemoryPool::new((*r).pool).zeroed(1) else {
                    return self.check(ERROR);
                };
                self.buffers.push(buffer);
            }

            let mut links =
                Vec::from_iter((*self.pieces).iter().zip(&self.buffers).map(|(piece, &buf)| {
                    buf.write(response::buffer_of(piece));
                    ngx_chain_t { buf, next: ptr::null_mut() }
                }));
            let (first, last) = (links.as_mut_ptr(), links.len() - 1);
            (0..last).for_each(|index| (*first.add(index)).next = first.add(index + 1));
            (*self.buffers[last]).set_flush(1);
            self.check(ngx_http_output_filter(r, first));
        }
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
                self.open().inspect(|_| (*self.pieces).clear());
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
        self.responder.request().filter(|_| !self.pieces.is_null())
    }

    fn blocked(&self) -> Option<*mut ngx_http_request_t> {
        // SAFETY: the buffers live as long as the request.
        self.open().filter(|&r| unsafe {
            self.buffers.iter().any(|&buffer| (*buffer).pos != (*buffer).last)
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
