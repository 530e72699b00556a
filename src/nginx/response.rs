//! The right to answer a request, held across turns of the event loop.

use std::cell::Cell;
use std::ffi::c_void;
use std::fmt;
use std::future::poll_fn;
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{
    CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, EXPIRES, LAST_MODIFIED,
};
use http::{HeaderName, HeaderValue, StatusCode};
use nginx_sys::{
    NGX_HTTP_HEAD, NGX_HTTP_INTERNAL_SERVER_ERROR, NGX_HTTP_LAST, ngx_buf_t, ngx_chain_t,
    ngx_handle_read_event, ngx_http_cleanup_add, ngx_http_core_loc_conf_t,
    ngx_http_finalize_request, ngx_http_output_filter, ngx_http_request_t,
    ngx_http_run_posted_requests, ngx_http_send_header, ngx_http_send_special,
    ngx_http_test_reading, ngx_int_t, ngx_list_push, ngx_post_event, ngx_posted_events,
    ngx_table_elt_t,
};
use ngx::http::{HttpModuleLocationConf, NgxHttpCoreModule};

use super::driver::Signal;
use super::log::{Level, Log};
use super::pool::Pool;
use super::process::{self, Stage};
use super::request::Request;
use super::{ERROR, NoMemory, OK, shim};

const SERVER_ERROR: ngx_int_t = NGX_HTTP_INTERNAL_SERVER_ERROR as ngx_int_t;

pub struct Head {
    pub status: StatusCode,
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

/// nginx may end a request at any moment, whatever its reference count. From then on, as after the
/// answer, this does nothing. Dropped before either, it answers 500.
///
/// Only a task may use or drop it: it runs the connection's posted requests, which may free the
/// request under a handler that is still on the stack.
pub struct Responder {
    link: Rc<Link>,
    /// The location's log, for what happens after the request.
    log: Log,
}

struct Link {
    request: Cell<Option<NonNull<ngx_http_request_t>>>,
    signal: Signal,
}

impl Responder {
    /// Takes over the reference that reading the body took. If that fails, answers 500 at once.
    pub fn new(request: Request) -> Option<Self> {
        let r = request.as_ptr();
        // SAFETY: the request is alive, and nginx runs a cleanup once, before it logs the request.
        unsafe {
            let Some(cleanup) = ngx_http_cleanup_add(r, 0).as_mut() else {
                ngx_http_finalize_request(r, SERVER_ERROR);
                return None;
            };
            let link = Rc::new(Link { request: NonNull::new(r).into(), signal: Signal::default() });
            cleanup.handler = Some(revoke);
            cleanup.data = Rc::into_raw(link.clone()).cast_mut().cast();
            Some(Self { link, log: Log::new(location(r).error_log) })
        }
    }

    /// The request, while it lives. Valid until the next call that can end it.
    pub(super) fn request(&self) -> Option<*mut ngx_http_request_t> {
        self.link.request.get().map(NonNull::as_ptr)
    }

    /// Ready once the request has ended. The task also wakes when a stream can take more.
    pub fn poll_ended(&self, cx: &Context) -> Poll<()> {
        self.link.signal.register(cx);
        if self.request().is_none() { Poll::Ready(()) } else { Poll::Pending }
    }

    pub async fn ended(&self) {
        poll_fn(|cx| self.poll_ended(cx)).await
    }

    /// Has nginx end the request when its client leaves, which it otherwise would not notice.
    pub fn end_on_abort(&self) {
        let Some(r) = self.request() else { return };
        // SAFETY: the request is alive, and its body is read, so the read handler is free.
        unsafe {
            (*r).read_event_handler = Some(ngx_http_test_reading);
            let event = (*(*r).connection).read;
            // The client may have left already.
            if (*event).ready() != 0 {
                ngx_post_event(event, &raw mut ngx_posted_events);
            } else if ngx_handle_read_event(event, 0) != OK {
                self.finalize(SERVER_ERROR);
            }
        }
    }

    /// Logs with the client and the request line, as long as there is a request.
    pub fn log(&self, level: Level, message: fmt::Arguments) {
        // SAFETY: the request is alive, and nginx's log handler describes `current_request`.
        let log = self.request().map_or(self.log, |r| unsafe {
            let log = (*(*r).connection).log;
            (*(*log).data.cast::<nginx_sys::ngx_http_log_ctx_t>()).current_request = r;
            Log::new(log)
        });
        log.write(level, message);
    }

    /// Sends a whole response, and ends the request.
    pub fn answer(&self, head: &Head, mut body: Vec<Bytes>) {
        // nginx takes an empty buffer for a fault.
        body.retain(|piece| !piece.is_empty());
        if self.send_head(head, Some(body.iter().map(Bytes::len).sum())) {
            let Some(r) = self.request() else { return };
            // SAFETY: the request is alive.
            self.finalize(unsafe { send_last(r, body) }.unwrap_or(ERROR));
        }
    }

    /// Whether a body should follow. If not, the request has ended, unless it is one for the head
    /// alone and of unknown length: a stream's, which the stream ends.
    pub(super) fn send_head(&self, head: &Head, length: Option<usize>) -> bool {
        let Some(r) = self.request() else { return false };
        // SAFETY: the request is alive; a filter that ends it does so by its result.
        unsafe {
            let status =
                set_head(r, head, length).map_or(SERVER_ERROR, |()| ngx_http_send_header(r));
            let failed = status == ERROR || status > OK;
            let head_only = self.request().is_none() || shim::ngx_shim_header_only(r) != 0;
            if failed || head_only && length.is_some() {
                self.finalize(status);
            }
            !failed && !head_only
        }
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
            let begun = unsafe { shim::ngx_shim_header_sent(r) } != 0;
            self.finalize(if begun { ERROR } else { SERVER_ERROR });
        }
    }
}

unsafe extern "C" fn revoke(link: *mut c_void) {
    // SAFETY: `Responder::new` gave the cleanup a reference of its own.
    let link = unsafe { Rc::from_raw(link.cast::<Link>()) };
    link.request.set(None);
    link.signal.wake_once();
}

/// A write handler that wakes the task which answers `r`.
pub(super) unsafe extern "C" fn wake(r: *mut ngx_http_request_t) {
    let ours = |handler| ptr::fn_addr_eq(handler, revoke as unsafe extern "C" fn(_));
    // SAFETY: nginx passes a live request; a cleanup with our handler holds a link.
    unsafe {
        std::iter::successors((*(*r).main).cleanup.as_ref(), |entry| entry.next.as_ref())
            .filter(|entry| entry.handler.is_some_and(ours))
            .map(|entry| &*entry.data.cast::<Link>())
            .filter(|link| link.request.get() == NonNull::new(r))
            .for_each(|link| link.signal.wake());
    }
}

/// # Safety
/// `r` must be alive, here and in the functions below.
pub(super) unsafe fn location(r: *mut ngx_http_request_t) -> &'static ngx_http_core_loc_conf_t {
    // SAFETY: the caller's promise.
    NgxHttpCoreModule::location_conf(unsafe { &*r }).expect("a request has a location")
}

unsafe fn set_head(
    r: *mut ngx_http_request_t,
    head: &Head,
    length: Option<usize>,
) -> Result<(), NoMemory> {
    // SAFETY: the caller's promise; the names and values are copied into the request's pool.
    unsafe {
        // The client's conditions are for the servers to judge.
        shim::ngx_shim_disable_not_modified(r);
        let (pool, out) = (Pool::new((*r).pool), &raw mut (*r).headers_out);
        (*out).status = head.status.as_u16().into();
        (*out).content_length_n = length.map_or(-1, |length| length as _);

        // These state the length of a body that they do not have, if they state any.
        let head_only =
            (*r).method == NGX_HTTP_HEAD as usize || head.status == StatusCode::NOT_MODIFIED;
        let bodiless = head_only && length == Some(0);
        if bodiless {
            (*out).content_length_n = -1;
        }

        for (name, value) in &head.headers {
            let value = pool.string(value.as_bytes())?;
            if name == CONTENT_TYPE {
                let essence = value.as_bytes().split(|&byte| byte == b';').next();
                (*out).content_type_len = essence.unwrap_or_default().trim_ascii_end().len();
                (*out).content_type = value;
                (*out).content_type_lowcase = ptr::null_mut();
            } else if name == CONTENT_LENGTH {
                let stated = value.to_str().ok().and_then(|digits| digits.parse().ok());
                (*out).content_length_n =
                    stated.filter(|_| bodiless).unwrap_or((*out).content_length_n);
            } else {
                let key = pool.string(&title_case(name))?;
                let lowcase_key = pool.string(name.as_ref())?.data;
                let header = ngx_list_push(&mut (*out).headers).cast::<ngx_table_elt_t>();
                let header = NonNull::new(header).ok_or(NoMemory)?.as_ptr();
                header.write(ngx_table_elt_t {
                    hash: 1,
                    key,
                    value,
                    lowcase_key,
                    ..std::mem::zeroed()
                });

                // Filters such as gzip and `expires` look for these.
                match *name {
                    CONTENT_ENCODING => (*out).content_encoding = header,
                    ETAG => (*out).etag = header,
                    EXPIRES => (*out).expires = header,
                    LAST_MODIFIED => (*out).last_modified = header,
                    CACHE_CONTROL => {
                        (shim::ngx_shim_link_cache_control(r, header) == OK)
                            .then_some(())
                            .ok_or(NoMemory)?;
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(())
}

unsafe fn send_last(r: *mut ngx_http_request_t, body: Vec<Bytes>) -> Result<ngx_int_t, NoMemory> {
    // SAFETY: the caller's promise; the pool keeps the body for as long as the filters may need it.
    unsafe {
        if body.is_empty() {
            return Ok(ngx_http_send_special(r, NGX_HTTP_LAST as _));
        }

        let pool = Pool::new((*r).pool);
        let mut chain = ptr::null_mut::<ngx_chain_t>();

        for piece in (*pool.keep(body)?).iter().rev() {
            let (buffer, link) =
                (&mut *pool.zeroed::<ngx_buf_t>(1)?, pool.zeroed::<ngx_chain_t>(1)?);
            let bytes = piece.as_ptr_range();
            (buffer.start, buffer.end) = (bytes.start.cast_mut(), bytes.end.cast_mut());
            (buffer.pos, buffer.last) = (buffer.start, buffer.end);
            // Not `temporary`, which would let a filter write to it.
            buffer.set_memory(1);
            buffer.set_last_buf((chain.is_null() && r == (*r).main).into());
            buffer.set_last_in_chain(chain.is_null().into());

            link.write(ngx_chain_t { buf: buffer, next: chain });
            chain = link;
        }
        Ok(ngx_http_output_filter(r, chain))
    }
}

/// hyper keeps names in lower case; HTTP/1 clients are used to the other.
fn title_case(name: &HeaderName) -> Vec<u8> {
    let mut name = name.as_str().as_bytes().to_vec();
    for word in name.split_inclusive_mut(|&byte| byte == b'-') {
        word[0].make_ascii_uppercase();
    }
    name
}
