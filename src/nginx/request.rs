//! A client's request, for as long as the handler that nginx called runs.

use std::any::Any;
use std::ffi::c_void;
use std::fs::File;
use std::iter::successors;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use nginx_sys::{
    NGX_DONE, NGX_ESCAPE_URI, NGX_HTTP_SPECIAL_RESPONSE, ngx_connection_t, ngx_escape_uri,
    ngx_http_get_flushed_variable, ngx_http_read_client_request_body, ngx_http_request_t,
    ngx_http_variable_value_t, ngx_int_t, ngx_str_t, ngx_table_elt_t, socklen_t,
};
use ngx::http::{HttpModuleLocationConf, NgxHttpCoreModule};

use super::conf::VariableId;
use super::error::{Error, NoMemory};
use super::ffi::shim;
use super::memory::{self, MemoryPool};
use super::sockaddr::{self, is_local};
use crate::proto::Address;

pub struct ClientRequest(*mut ngx_http_request_t);

pub enum BodyPart<'a> {
    Memory(&'a [u8]),
    /// The file has its own descriptor, so it stays readable after the request has ended.
    File(File, Range<u64>),
}

struct Attachment {
    request: *mut ngx_http_request_t,
    value: Rc<dyn Any>,
}

/// Gives a connection its own address back when the request ends.
struct OriginalAddress {
    c: *mut ngx_connection_t,
    sockaddr: *mut nginx_sys::sockaddr,
    socklen: socklen_t,
    text: ngx_str_t,
}

impl ClientRequest {
    /// # Safety
    /// `r` must be what nginx passed to the running handler, and the result must not outlive that.
    pub unsafe fn new(r: *mut ngx_http_request_t) -> Self {
        Self(r)
    }

    pub(super) fn as_ptr(&self) -> *mut ngx_http_request_t {
        self.0
    }

    pub fn raw(&self) -> &ngx_http_request_t {
        // SAFETY: the request is alive.
        unsafe { &*self.0 }
    }

    pub(super) fn pool(&self) -> MemoryPool {
        // SAFETY: the pool lives as long as the request.
        unsafe { MemoryPool::new(self.raw().pool) }
    }

    /// Has nginx call `then` once the body is read. The content handler must return the result.
    /// This takes one reference to the request, which finalizing gives back.
    pub fn read_body(self, then: unsafe extern "C" fn(*mut ngx_http_request_t)) -> ngx_int_t {
        // SAFETY: the request is alive, and is not touched afterwards.
        let status = unsafe { ngx_http_read_client_request_body(self.0, Some(then)) };
        let has_failed = status >= NGX_HTTP_SPECIAL_RESPONSE as ngx_int_t;
        if has_failed { status } else { NGX_DONE as ngx_int_t }
    }

    pub fn method(&self) -> &[u8] {
        self.raw().method_name.as_bytes()
    }

    /// The URI and query that `proxy_pass` would send: the client's own bytes, unless rewritten.
    pub fn uri(&self) -> Vec<u8> {
        let r = self.raw();
        // SAFETY: the request is alive.
        if unsafe { shim::ngx_shim_valid_unparsed_uri(r) } != 0 {
            return r.unparsed_uri.as_bytes().to_vec();
        }

        let escape = |to: *mut u8| {
            // SAFETY: `to` is null, to count the escapes, or has space for them.
            unsafe { ngx_escape_uri(to, r.uri.data, r.uri.len, NGX_ESCAPE_URI as _) }
        };
        let mut uri = vec![0; r.uri.len + 2 * escape(std::ptr::null_mut())];
        escape(uri.as_mut_ptr());

        if !r.args.is_empty() {
            uri.push(b'?');
            uri.extend_from_slice(r.args.as_bytes());
        }
        uri
    }

    pub fn headers(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        // SAFETY: the headers live as long as the request.
        self.header_list()
            .map(|header| unsafe { ((*header).key.as_bytes(), (*header).value.as_bytes()) })
    }

    /// Returns the value of a header, and leaves it empty, so that no proxy passes it on.
    pub fn take_header(&self, name: &str) -> Option<Vec<u8>> {
        // SAFETY: the headers live as long as the request, and nothing else is reading them.
        unsafe {
            let is_it = |&header: &*mut ngx_table_elt_t| {
                (*header).key.as_bytes().eq_ignore_ascii_case(name.as_bytes())
                    && (*header).value.len > 0
            };
            let value = &mut (*self.header_list().find(is_it)?).value;
            let taken = value.as_bytes().to_vec();
            value.len = 0;
            Some(taken)
        }
    }

    fn header_list(&self) -> impl Iterator<Item = *mut ngx_table_elt_t> {
        let first = &self.raw().headers_in.headers.part;
        // SAFETY: the parts of the list hold `nelts` headers each, and live as long as the request.
        successors(Some(first), |part| unsafe { part.next.as_ref() }).flat_map(|part| unsafe {
            (0..part.nelts).map(|index| part.elts.cast::<ngx_table_elt_t>().add(index))
        })
    }

    /// Returns HTTP/3's `:authority`, for which nginx 1.28 makes no `Host` header.
    pub fn authority(&self) -> &[u8] {
        let r = self.raw();
        if r.host_end.is_null() {
            return &[];
        }
        // SAFETY: nginx sets the end after the start, both within what the request keeps.
        unsafe { std::slice::from_raw_parts(r.host_start, r.host_end.addr() - r.host_start.addr()) }
    }

    /// Returns `client_max_body_size`, unless that is off.
    pub fn max_body(&self) -> Option<usize> {
        let limit = NgxHttpCoreModule::location_conf(self.raw())?.client_max_body_size;
        usize::try_from(limit).ok().filter(|&limit| limit > 0)
    }

    pub fn is_main(&self) -> bool {
        self.raw().main == self.as_ptr()
    }

    pub fn wants_only_head(&self) -> bool {
        // SAFETY: the request is alive.
        unsafe { shim::ngx_shim_header_only(self.0) != 0 }
    }

    /// The time since the request's first byte, as in `$request_time`.
    pub fn age(&self) -> Duration {
        let r = self.raw();
        let start =
            Duration::from_secs(r.start_sec as u64) + Duration::from_millis(r.start_msec as u64);
        (UNIX_EPOCH + start).elapsed().unwrap_or_default()
    }

    /// The client's address, as `$remote_addr` has it.
    pub fn remote_address(&self) -> &[u8] {
        // SAFETY: a request has a connection.
        unsafe { (*self.raw().connection).addr_text.as_bytes() }
    }

    pub fn is_from_this_machine(&self) -> bool {
        // SAFETY: a request has a connection, which has an address. The address of a Unix socket's
        // client may end after its family.
        unsafe {
            let address = (*self.raw().connection).sockaddr;
            i32::from((*address).sa_family) == libc::AF_UNIX
                || matches!(sockaddr::read(address), Some(Address::Inet(it)) if is_local(it.ip()))
        }
    }

    /// Sets the client's address, as the realip module does. `text` is a value of `$remote_addr`:
    /// an IP address, or else the address of a Unix socket.
    pub fn set_remote_address(&self, text: &[u8]) -> Result<(), NoMemory> {
        let address = match String::from_utf8_lossy(text).parse() {
            Ok(ip) => Address::Inet(SocketAddr::new(ip, 0)),
            Err(_) => Address::Unix("".into()),
        };
        let (storage, size) = sockaddr::write(&address);
        let (pool, c) = (self.pool(), self.raw().connection);
        let (storage, name) = (pool.keep(storage)?, pool.string(text)?);

        // SAFETY: the connection outlives the pool. The pool runs its last cleanup first, so the
        // connection has its own address again before the new one is freed.
        unsafe {
            let (sockaddr, socklen, text) = ((*c).sockaddr, (*c).socklen, (*c).addr_text);
            pool.keep(OriginalAddress { c, sockaddr, socklen, text })?;
            ((*c).sockaddr, (*c).socklen, (*c).addr_text) = (storage.cast(), size, name);
        }
        Ok(())
    }

    /// Whether the request has a body that `body` cannot return whole. That happens under
    /// `error_page`, after nginx has refused the body or an unbuffered proxy has begun to send it.
    pub fn lost_body(&self) -> bool {
        let r = self.raw();
        // SAFETY: both are null or live as long as the request.
        let (length, body) =
            unsafe { (r.headers_in.content_length.as_ref(), r.request_body.as_ref()) };

        let sized =
            length.is_some_and(|length| length.value.as_bytes().iter().any(|&digit| digit != b'0'));
        let due = (sized || r.headers_in.chunked() != 0)
            && self.is_main()
            && !matches!(self.method(), b"GET" | b"HEAD");
        // SAFETY: the request is alive.
        let passed_on = unsafe { shim::ngx_shim_request_body_no_buffering(r) } != 0;
        let whole = body.is_some_and(|body| body.last_saved() != 0) && !passed_on;
        due && !whole
    }

    pub fn body(&self) -> impl Iterator<Item = Result<BodyPart<'_>, Error>> {
        // SAFETY: once read, the body is a chain of buffers that live as long as the request, each
        // in memory or in a file, whose descriptor is -1 once it is closed.
        unsafe {
            let first = self.raw().request_body.as_ref().and_then(|body| body.bufs.as_ref());
            successors(first, |link| link.next.as_ref()).map(|link| {
                let buffer = &*link.buf;
                if buffer.in_file() != 0 {
                    // `proxy_pass` closes it when the answer has come, so `post_action` finds none.
                    let fd =
                        Some((*buffer.file).fd).filter(|&fd| fd != -1).ok_or(Error::LostBody)?;
                    let file = BorrowedFd::borrow_raw(fd).try_clone_to_owned()?;
                    Ok(BodyPart::File(file.into(), buffer.file_pos as u64..buffer.file_last as u64))
                } else if buffer.pos == buffer.last {
                    Ok(BodyPart::Memory(&[]))
                } else {
                    let size = buffer.last.addr() - buffer.pos.addr();
                    Ok(BodyPart::Memory(std::slice::from_raw_parts(buffer.pos, size)))
                }
            })
        }
    }

    /// Returns a variable's value without copying it, or `None` if it is not found.
    pub fn evaluate(&self, variable: VariableId) -> Option<&[u8]> {
        // SAFETY: the request is alive, and the variable is of its configuration. Values are in
        // the request's memory, or outlive it.
        unsafe {
            let text = match variable {
                VariableId::Capture(number) => shim::ngx_shim_capture(self.0, number),
                VariableId::Indexed(index) | VariableId::Header(index) => {
                    let value = ngx_http_get_flushed_variable(self.0, index).as_ref();
                    let found = value.filter(|value| value.not_found() == 0)?;
                    ngx_str_t { len: found.len() as _, data: found.data }
                }
            };
            Some(if text.len == 0 { &[] } else { std::slice::from_raw_parts(text.data, text.len) })
        }
    }

    /// Fills in the result of a variable's handler.
    pub fn set_variable(
        &self,
        variable: &mut ngx_http_variable_value_t,
        text: Option<&str>,
    ) -> Result<(), NoMemory> {
        let value = self.pool().string(text.unwrap_or_default().as_bytes())?;
        variable.data = value.data;
        variable.set_len(value.len as _);
        variable.set_valid(text.is_some().into());
        variable.set_not_found(text.is_none().into());
        Ok(())
    }

    /// Keeps `value` with the request. Unlike a module's context, it survives internal redirects.
    pub fn attach(&self, value: Rc<dyn Any>) -> Result<(), NoMemory> {
        self.pool().keep_with(Attachment { request: self.0, value }, detach).map(drop)
    }

    /// Returns the value last attached to this request, or else to its parent or a subrequest.
    pub fn attached<T: 'static>(&self) -> Option<Rc<T>> {
        let ours = |handler| std::ptr::fn_addr_eq(handler, detach as unsafe extern "C" fn(_));
        // SAFETY: the cleanups live as long as the pool; one with our handler holds an attachment.
        let all = unsafe {
            successors((*self.raw().pool).cleanup.as_ref(), |entry| entry.next.as_ref())
                .filter(|entry| entry.handler.is_some_and(ours))
                .map(|entry| &*entry.data.cast::<Attachment>())
        };
        all.min_by_key(|found| found.request != self.0)?.value.clone().downcast().ok()
    }
}

unsafe extern "C" fn detach(data: *mut c_void) {
    // SAFETY: `attach` boxed it, and the pool calls this once.
    unsafe { memory::release::<Attachment>(data) };
}

impl Drop for OriginalAddress {
    fn drop(&mut self) {
        // SAFETY: see `set_remote_address`.
        let c = unsafe { &mut *self.c };
        (c.sockaddr, c.socklen, c.addr_text) = (self.sockaddr, self.socklen, self.text);
    }
}
