//! The state of one TLS connection, and its callbacks from OpenSSL.

use std::cell::{Cell, OnceCell};
use std::ffi::{CStr, c_int};
use std::ptr::NonNull;
use std::rc::Rc;

use nginx_sys::{
    OSSL_HANDSHAKE_STATE_TLS_ST_CR_FINISHED, SSL, SSL_CB_CONNECT_LOOP, SSL_CB_READ_ALERT,
    SSL_SESSION, SSL_SESSION_dup, SSL_SESSION_free, SSL_alert_desc_string_long, SSL_get_ex_data,
    SSL_get_state, SSL_get0_alpn_selected, SSL_set_info_callback, SSL_set_session,
    ngx_connection_t, ngx_ssl_connection_index, ngx_ssl_get_session, ngx_ssl_shutdown,
};

use crate::nginx::error::{Error, NoMemory};
use crate::nginx::ffi::AGAIN;
use crate::nginx::log::ConnectionLog;
use crate::nginx::memory::OwnedMemoryPool;
use crate::nginx::socket::{self, Layer, Socket};

/// The alerts by which a server refuses a client (RFC 8446, section 6): handshake_failure, the five
/// for a bad certificate, unknown_ca, access_denied, decrypt_error and certificate_required.
const REFUSALS: [u8; 10] = [40, 42, 43, 44, 45, 46, 48, 49, 51, 116];

pub struct TlsConnection {
    /// The pool comes first, so that it is dropped before the log that it refers to.
    pool: OnceCell<OwnedMemoryPool>,
    /// The log is not shared, since a handshake fails in an nginx handler and we ask why later.
    log: ConnectionLog,
    refusal: Cell<Option<u8>>,
    session: OnceCell<Rc<SavedSession>>,
}

/// The newest session of the connections that are made in one way to one address.
#[derive(Default)]
pub struct SavedSession(Cell<Option<TlsSession>>);

struct TlsSession(NonNull<SSL_SESSION>);

impl TlsConnection {
    /// Gives the connection of `socket` the pool and the log that TLS needs.
    pub fn add(socket: &mut Socket) -> Result<(Rc<Self>, *mut ngx_connection_t), NoMemory> {
        let (pool, refusal, session) = Default::default();
        let this = Rc::new(Self { pool, log: ConnectionLog::new(), refusal, session });
        let (c, log) = (socket.add_layer(this.clone()), this.log.as_ptr());

        // SAFETY: the connection is the socket's, which keeps its layer until after it has closed it.
        unsafe {
            let pool = OwnedMemoryPool::new(log)?;
            (*c).pool = this.pool.get_or_init(|| pool).as_ptr();
            ((*c).log, (*(*c).read).log, (*(*c).write).log) = (log, log, log);
            (*log).data = Rc::as_ptr(&this).cast_mut().cast();
        }
        Ok((this, c))
    }

    /// Listens for alerts, offers the `saved` session, and stores later sessions in its place.
    ///
    /// # Safety
    /// `c` must be this connection, with `ssl` and before its handshake.
    pub unsafe fn begin(&self, c: *mut ngx_connection_t, saved: Option<Rc<SavedSession>>) {
        // SAFETY: the caller's promise. OpenSSL takes a reference of its own to the session.
        unsafe {
            let ssl = (*(*c).ssl).connection;
            SSL_set_info_callback(ssl, Some(on_info));
            let Some(saved) = saved else { return };

            // OpenSSL retires a TLS 1.3 session that it has resumed, and the next comes only with
            // the response. Each connection gets a copy, or all that start meanwhile would have none.
            let session = saved.0.take();
            if let Some(copy) = session.as_ref().and_then(TlsSession::copy) {
                SSL_set_session(ssl, copy.0.as_ptr());
            }
            saved.0.set(session);

            self.session.get_or_init(|| saved);
            (*(*c).ssl).save_session = Some(on_session);
        }
    }

    /// Keeps the session from being offered again, in case it is why the handshake failed.
    pub fn forget_session(&self) {
        self.session.get().inspect(|saved| saved.0.set(None));
    }

    /// # Safety
    /// `c` must have been through `add`, and be alive.
    unsafe fn of<'a>(c: *mut ngx_connection_t) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*(*(*c).log).data.cast() }
    }
}

impl Layer for TlsConnection {
    fn last_error(&self, fallback: &str) -> Error {
        let Some(alert) = self.refusal.get() else { return self.log.last_error(fallback) };
        self.forget_session();
        // SAFETY: OpenSSL has a static string for every number.
        let name = unsafe { CStr::from_ptr(SSL_alert_desc_string_long(alert.into())) };
        Error::Refused(format!("alert {alert} ({})", name.to_string_lossy()))
    }

    unsafe fn is_http2(&self, c: *mut ngx_connection_t) -> bool {
        let (mut name, mut size) = (std::ptr::null(), 0);
        // SAFETY: the caller's promise. The name lives as long as the connection.
        unsafe {
            SSL_get0_alpn_selected((*(*c).ssl).connection, &mut name, &mut size);
            !name.is_null() && std::slice::from_raw_parts(name, size as usize) == b"h2"
        }
    }

    /// Sends close_notify if the socket takes it at once, and waits for nothing.
    unsafe fn close(&self, c: *mut ngx_connection_t) {
        // SAFETY: the caller's promise. `ssl` stays until a shutdown has ended, and with both flags
        // one does no I/O.
        unsafe {
            let Some(ssl) = NonNull::new((*c).ssl).map(NonNull::as_ptr) else { return };
            (*ssl).set_no_wait_shutdown(1);
            if ngx_ssl_shutdown(c) == AGAIN {
                (*ssl).set_no_send_shutdown(1);
                ngx_ssl_shutdown(c);
            }
        }
    }
}

impl TlsSession {
    fn copy(&self) -> Option<Self> {
        // SAFETY: our reference keeps the session alive.
        NonNull::new(unsafe { SSL_SESSION_dup(self.0.as_ptr()) }).map(Self)
    }
}

impl Drop for TlsSession {
    fn drop(&mut self) {
        // SAFETY: this reference to the session is ours.
        unsafe { SSL_SESSION_free(self.0.as_ptr()) };
    }
}

unsafe extern "C" fn on_session(c: *mut ngx_connection_t) {
    // SAFETY: nginx passes a connection on which `begin` has set this, with the new session in it.
    unsafe {
        if let Some(saved) = TlsConnection::of(c).session.get() {
            saved.0.set(NonNull::new(ngx_ssl_get_session(c)).map(TlsSession));
        }
    }
}

unsafe extern "C" fn on_info(ssl: *const SSL, event: c_int, value: c_int) {
    // SAFETY: OpenSSL passes the object of a connection on which `begin` has set this.
    unsafe {
        let c: *mut ngx_connection_t = SSL_get_ex_data(ssl, ngx_ssl_connection_index).cast();
        // The level is in the high byte.
        let (event, alert) = (event as u32, value as u8);

        if event == SSL_CB_READ_ALERT && REFUSALS.contains(&alert) {
            TlsConnection::of(c).refusal.set(Some(alert));
        } else if event == SSL_CB_CONNECT_LOOP
            && SSL_get_state(ssl) == OSSL_HANDSHAKE_STATE_TLS_ST_CR_FINISHED
            && (*(*c).ssl).handshaked() == 0
        {
            // The server has finished, so our end of the handshake can leave with the request.
            socket::cork(c);
        }
    }
}
