//! The right to answer a request, held across turns of the event loop.

use std::cell::Cell;
use std::ffi::c_void;
use std::fmt;
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::StatusCode;
use nginx_sys::{
    NGX_HTTP_CLIENT_CLOSED_REQUEST, NGX_HTTP_INTERNAL_SERVER_ERROR, NGX_HTTP_LAST, ngx_buf_t,
    ngx_chain_t, ngx_handle_read_event, ngx_http_block_reading, ngx_http_cleanup_add,
    ngx_http_core_loc_conf_t, ngx_http_finalize_request, ngx_http_log_ctx_t,
    ngx_http_output_filter, ngx_http_request_t, ngx_http_run_posted_requests,
    ngx_http_send_special, ngx_http_test_reading, ngx_int_t, ngx_post_event, ngx_posted_events,
};
use ngx::http::{HttpModuleLocationConf, NgxHttpCoreModule};

use super::error::NoMemory;
use super::event::Signal;
use super::ffi::{ERROR, OK, guard, shim};
use super::headers::{self, set_head};
use super::log::ErrorLog;
use super::memory::MemoryPool;
use super::process::{self, Stage};
use super::request::ClientRequest;
use crate::log::{Level, Writer};
use crate::proto::{Head, Header};

const SERVER_ERROR: ngx_int_t = NGX_HTTP_INTERNAL_SERVER_ERROR as ngx_int_t;

/// nginx may end a request at any moment, whatever its reference count. From then on, as after the
/// answer, this does nothing. Dropped before either, it answers 500.
///
/// Only a task may use or drop it: it runs the connection's posted requests, which may free the
/// request under a handler that is still on the stack.
pub struct Responder {
    link: Rc<RequestLink>,
}

struct RequestLink {
    request: Cell<Option<NonNull<ngx_http_request_t>>>,
    signal: Signal,
    /// Whether the request is to end when its client leaves.
    watches: Cell<bool>,
    /// The location's log, for what happens after the request.
    log: ErrorLog,
}

impl Responder {
    /// Takes over the reference that reading the body took. If that fails, answers 500 at once.
    pub fn new(request: &ClientRequest) -> Option<Self> {
        let r = request.as_ptr();
        // SAFETY: the request is alive, and nginx runs a cleanup once, before it logs the request.
        unsafe {
            let Some(cleanup) = ngx_http_cleanup_add(r, 0).as_mut() else {
                ngx_http_finalize_request(r, SERVER_ERROR);
                return None;
            };
            let (request, log) = (NonNull::new(r).into(), ErrorLog::new(location(r).error_log));
            let (signal, watches) = Default::default();
            let link = Rc::new(RequestLink { request, signal, watches, log });
            cleanup.handler = Some(revoke);
            cleanup.data = Rc::into_raw(link.clone()).cast_mut().cast();
            Some(Self { link })
        }
    }

    /// The request, while it lives. Valid until the next call that can end it.
    pub(super) fn request(&self) -> Option<*mut ngx_http_request_t> {
        self.link.request.get().map(NonNull::as_ptr)
    }

    /// Ready once the request has ended. The task also wakes when a body writer can take more.
    pub fn poll_ended(&self, cx: &Context) -> Poll<()> {
        self.link.signal.register(cx);
        if self.request().is_none() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Has nginx end the request when its client leaves, which it otherwise would not notice.
    pub fn end_on_abort(&self) {
        let Some(r) = self.request() else { return };
        // SAFETY: the request is alive, and its body is read, so its handlers are free.
        unsafe {
            // The client has had its answer, and may well leave.
            if shim::ngx_shim_post_action(r) != 0 {
                return;
            }
            self.link.watches.set(true);
            (*r).read_event_handler = Some(on_read);
            (*r).write_event_handler = Some(on_write);

            // The client may have left already.
            let (read, write) = ((*(*r).connection).read, (*(*r).connection).write);
            if (*write).error() != 0 {
                ngx_post_event(write, &raw mut ngx_posted_events);
            } else if (*read).ready() != 0 {
                ngx_post_event(read, &raw mut ngx_posted_events);
            } else if ngx_handle_read_event(read, 0) != OK {
                self.finalize(SERVER_ERROR);
            }
        }
    }

    /// Logs with the client and the request line, as long as there is a request.
    pub fn log(&self) -> Rc<dyn Writer> {
        self.link.clone()
    }

    /// Sends a whole response, and ends the request.
    pub fn answer(&self, head: &Head, mut body: Vec<Bytes>) {
        // nginx takes an empty buffer for a fault.
        body.retain(|piece| !piece.is_empty());
        if self.send_head(head, Some(body.iter().map(Bytes::len).sum()), !body.is_empty()) {
            let Some(r) = self.request() else { return };
            // SAFETY: the request is alive.
            self.finalize(unsafe { send_last(r, body) }.unwrap_or(ERROR));
        }
    }

    /// Has nginx answer with its own page for `status`, or by `error_page`.
    pub fn fail(&self, status: StatusCode, header: Option<Header>) {
        let Some(r) = self.request() else { return };
        // SAFETY: the request is alive, and whatever answers it next sets its own handlers.
        let added = unsafe {
            (*r).read_event_handler = Some(ngx_http_block_reading);
            headers::add_all(r, &header.into_iter().collect())
        };
        self.finalize(added.map_or(SERVER_ERROR, |()| status.as_u16() as ngx_int_t));
    }

    /// Sends the head, and returns whether a body should follow. If not, the request has ended, except
    /// when only the head is wanted and the length is unknown: then the body writer ends it. With
    /// `more`, the caller will send the body before it returns to nginx.
    pub(super) fn send_head(&self, head: &Head, length: Option<usize>, more: bool) -> bool {
        let Some(r) = self.request() else { return false };
        // SAFETY: the request is alive; a filter that ends it does so by its result.
        unsafe {
            let status = set_head(r, head, length)
                .map_or(SERVER_ERROR, |()| shim::ngx_shim_send_header(r, more.into()));
            let failed = status == ERROR || status > OK;
            let head_only = self.request().is_none() || shim::ngx_shim_header_only(r) != 0;
            if failed || head_only && length.is_some() {
                self.finalize(status);
            }
            !failed && !head_only
        }
    }

    /// Ends a response that has begun, so that the client sees that it is not whole.
    pub(super) fn abort(&self) {
        // SAFETY: the request is alive.
        self.request().inspect(|&r| unsafe { shim::ngx_shim_break_response(r) });
        self.finalize(ERROR);
    }

    pub(super) fn finalize(&self, status: ngx_int_t) {
        let Some(r) = self.link.request.take().map(NonNull::as_ptr) else { return };
        // SAFETY: the request was alive, and is not touched again. A connection's memory outlives
        // its request, and nobody else drains the requests that were posted during our event.
        unsafe {
            let c = (*r).connection;
            ngx_http_finalize_request(r, status);
            ngx_http_run_posted_requests(c);
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if let Some(r) = self.request().filter(|_| process::stage() != Stage::Gone) {
            // SAFETY: the request is alive.
            match unsafe { shim::ngx_shim_header_sent(r) } {
                0 => self.finalize(SERVER_ERROR),
                _ => self.abort(),
            }
        }
    }
}

impl RequestLink {
    /// The link of the task that answers `r`.
    ///
    /// # Safety
    /// `r` must be alive.
    unsafe fn of(r: *mut ngx_http_request_t) -> Option<Rc<Self>> {
        let ours = |handler| ptr::fn_addr_eq(handler, revoke as unsafe extern "C" fn(_));
        // SAFETY: the caller's promise; a cleanup with our handler holds a reference to a link.
        unsafe {
            let all = (*(*r).main).cleanup.as_ref();
            let link = std::iter::successors(all, |entry| entry.next.as_ref())
                .filter(|entry| entry.handler.is_some_and(ours))
                .map(|entry| entry.data.cast::<Self>())
                .find(|&link| (*link).request.get() == NonNull::new(r))?;
            Rc::increment_strong_count(link);
            Some(Rc::from_raw(link))
        }
    }

    fn revoke(&self) {
        self.request.set(None);
        self.signal.wake_once();
    }

    fn log(&self) -> ErrorLog {
        // SAFETY: the request is alive, and nginx's log handler describes `current_request`.
        self.request.get().map(NonNull::as_ptr).map_or(self.log, |r| unsafe {
            let log = (*(*r).connection).log;
            (*(*log).data.cast::<ngx_http_log_ctx_t>()).current_request = r;
            ErrorLog::new(log)
        })
    }
}

impl Writer for RequestLink {
    fn write(&self, level: Level, message: fmt::Arguments) {
        self.log().write(level, message);
    }

    fn shows(&self, level: Level) -> bool {
        self.log().shows(level)
    }
}

unsafe extern "C" fn revoke(link: *mut c_void) {
    // SAFETY: `Responder::new` gave the cleanup a reference of its own.
    unsafe { Rc::from_raw(link.cast::<RequestLink>()) }.revoke();
}

/// Ends the request if its client has left.
unsafe extern "C" fn on_read(r: *mut ngx_http_request_t) {
    // SAFETY: nginx passes a live request, which still lives as long as its link is not revoked.
    unsafe {
        let link = RequestLink::of(r);
        ngx_http_test_reading(r);

        // Under `post_action` nginx then hands the request to another location, and runs no cleanup.
        if let Some(link) = link.filter(|link| link.request.get().is_some()) {
            if shim::ngx_shim_post_action(r) != 0 {
                link.revoke();
            }
        }
    }
}

/// Wakes the task that answers `r`. This is also where HTTP/3 tells of a cancelled stream.
pub(super) unsafe extern "C" fn on_write(r: *mut ngx_http_request_t) {
    // SAFETY: nginx passes a live request, which is not touched after it is finalized.
    unsafe {
        let Some(link) = RequestLink::of(r) else { return };
        if !link.watches.get() || (*(*(*r).connection).write).error() == 0 {
            return link.signal.wake();
        }
        guard(|| link.write(Level::Info, format_args!("client prematurely closed stream")));
        link.revoke();
        ngx_http_finalize_request(r, NGX_HTTP_CLIENT_CLOSED_REQUEST as ngx_int_t);
    }
}

/// # Safety
/// `r` must be alive.
pub(super) unsafe fn location(r: *mut ngx_http_request_t) -> &'static ngx_http_core_loc_conf_t {
    // SAFETY: the caller's promise.
    NgxHttpCoreModule::location_conf(unsafe { &*r }).expect("a request has a location")
}

/// Makes a buffer that points to `bytes`.
pub(super) fn buffer_of(bytes: &[u8]) -> ngx_buf_t {
    let (start, end) = (bytes.as_ptr().cast_mut(), bytes.as_ptr_range().end.cast_mut());
    // SAFETY: a buffer has only pointers, numbers and flags.
    let mut buffer =
        ngx_buf_t { start, end, pos: start, last: end, ..unsafe { std::mem::zeroed() } };
    // The buffer is not `temporary`, which would let a filter write to it.
    buffer.set_memory(1);
    buffer
}

/// # Safety
/// `r` must be alive.
unsafe fn send_last(r: *mut ngx_http_request_t, body: Vec<Bytes>) -> Result<ngx_int_t, NoMemory> {
    // SAFETY: the caller's promise; the pool keeps the body for as long as the filters may need it.
    unsafe {
        if body.is_empty() {
            return Ok(ngx_http_send_special(r, NGX_HTTP_LAST as _));
        }

        let pool = MemoryPool::new((*r).pool);
        let mut chain = ptr::null_mut::<ngx_chain_t>();

        for piece in (*pool.keep(body)?).iter().rev() {
            let (buffer, link) =
                (&mut *pool.zeroed::<ngx_buf_t>(1)?, pool.zeroed::<ngx_chain_t>(1)?);
            *buffer = buffer_of(piece);
            buffer.set_last_buf((chain.is_null() && r == (*r).main).into());
            buffer.set_last_in_chain(chain.is_null().into());

            link.write(ngx_chain_t { buf: buffer, next: chain });
            chain = link;
        }
        Ok(ngx_http_output_filter(r, chain))
    }
}
