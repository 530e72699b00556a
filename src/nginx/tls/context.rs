//! Makes TLS handshakes, and caches sessions and client certificates for later ones.

use std::cell::RefCell;
use std::ffi::{CStr, CString};
use std::hash::Hash;
use std::net::IpAddr;
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use nginx_sys::{
    NGX_SSL_CLIENT, SSL, SSL_free, SSL_get_verify_result, SSL_get0_param, SSL_new,
    SSL_set_alpn_protos, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, X509_V_OK,
    X509_VERIFY_PARAM_set_hostflags, X509_VERIFY_PARAM_set1_host, X509_VERIFY_PARAM_set1_ip_asc,
    X509_verify_cert_error_string, ngx_array_t, ngx_connection_t, ngx_ssl_create_connection,
    ngx_ssl_handshake, ngx_ssl_preserve_passwords, ngx_ssl_read_password_file, ngx_ssl_t,
};

use super::connection::{SavedSession, TlsConnection};
use super::options::{Passwords, TlsOptions};
use super::setup;
use crate::nginx::conf::Conf;
use crate::nginx::error::{Error, NoMemory};
use crate::nginx::ffi::{AGAIN, OK, shim};
use crate::nginx::memory::MemoryPool;
use crate::nginx::socket::{self, Layer, Socket};
use crate::proto::{Address, Protocol, Tls, Transport};

const MAX_SESSIONS: usize = 4096;
const MAX_IDENTITIES: usize = 1000;

/// After this time the files of an identity are read again, since they may have been renewed.
const IDENTITY_VALID: Duration = Duration::from_secs(60);

/// The context lives as long as the configuration.
pub struct TlsContext {
    ssl: *mut ngx_ssl_t,
    verify: bool,
    passwords: *mut ngx_array_t,
    /// A session is tied to its client certificate, so the key includes when that was read.
    sessions: Option<BoundedCache<SessionKey, Rc<SavedSession>>>,
    identities: BoundedCache<[String; 2], Rc<Identity>>,
}

type SessionKey = (Address, Transport, Option<Instant>);

/// A client certificate with its chain and key, in an OpenSSL object that never connects.
struct Identity {
    holder: NonNull<SSL>,
    read: Instant,
}

impl TlsContext {
    pub fn read_passwords(conf: &Conf, file: &str) -> Result<Passwords, Error> {
        let mut name = conf.pool().string(file.as_bytes())?;
        // SAFETY: the name is in the configuration's pool. nginx logs the cause of a failure.
        let list = unsafe { ngx_ssl_read_password_file(conf.as_ptr(), &mut name) };
        (!list.is_null()).then_some(Passwords(list)).ok_or_else(|| Error::Passwords(file.into()))
    }

    pub fn new(conf: &Conf, options: &TlsOptions) -> Result<Self, Error> {
        let kept = options.passwords.filter(|_| options.loads_identities);
        let kept = kept.map_or(ptr::null_mut(), |list| list.0);
        // SAFETY: the list is of the configuration that is being read. For none, nginx gives an
        // empty one, with which OpenSSL does not ask the terminal.
        let passwords = unsafe { ngx_ssl_preserve_passwords(conf.as_ptr(), kept) };

        Ok(Self {
            ssl: setup::create(conf, options)?,
            verify: options.verify,
            passwords: NonNull::new(passwords).ok_or(NoMemory)?.as_ptr(),
            sessions: options.session_reuse.then(|| BoundedCache::new(MAX_SESSIONS)),
            identities: BoundedCache::new(MAX_IDENTITIES),
        })
    }

    /// Secures `socket`, which was connected to `address` with `transport`, whose TLS part is `tls`.
    pub async fn handshake(
        &self,
        socket: &mut Socket,
        address: &Address,
        transport: &Transport,
        tls: &Tls,
    ) -> Result<(), Error> {
        let (connection, c) = TlsConnection::add(socket)?;

        // SAFETY: the connection lives as long as `socket`, and has `ssl` once that is created.
        unsafe {
            if ngx_ssl_create_connection(self.ssl, c, NGX_SSL_CLIENT as _) != OK {
                return Err(connection.last_error("could not start TLS"));
            }
            let ssl = (*(*c).ssl).connection;
            expect_name(ssl, &tls.name)?;

            // These are the protocols that the handshake offers (RFC 7301).
            let alpn: &[u8] = match transport.protocol {
                Protocol::Http1 => b"",
                Protocol::Http2 => b"\x02h2\x08http/1.1",
                Protocol::Grpc => b"\x02h2",
            };
            if !alpn.is_empty() && SSL_set_alpn_protos(ssl, alpn.as_ptr(), alpn.len() as _) != 0 {
                return Err(NoMemory.into());
            }

            let identify = |files: &[String; 2]| {
                self.identify(c, files).ok_or_else(|| match files[1].starts_with("data:") {
                    // nginx's message quotes the name, which here is the key itself.
                    true => Error::Unusable("the client certificate with its \"data:\" key".into()),
                    false => connection.last_error("the client certificate and key do not match"),
                })
            };
            let read = tls.identity.as_ref().map(identify).transpose();
            let read = read.map_err(|error| Error::Local(error.into()))?;
            connection.begin(c, self.session((address.clone(), transport.clone(), read)));

            if ngx_ssl_handshake(c) == AGAIN {
                (*(*c).ssl).handler = Some(handshake_ended);
                socket.until(|| (*(*c).ssl).handler.is_none()).await;
            }

            let verdict = SSL_get_verify_result((*(*c).ssl).connection);
            let error = if self.verify && verdict != X509_V_OK as std::ffi::c_long {
                let reason = CStr::from_ptr(X509_verify_cert_error_string(verdict));
                Error::Untrusted { name: tls.name.clone(), reason: reason.to_string_lossy().into() }
            } else if (*(*c).ssl).handshaked() == 0 {
                connection.last_error("handshake failed")
            } else {
                return Ok(());
            };
            connection.forget_session();
            Err(error)
        }
    }

    fn session(&self, key: SessionKey) -> Option<Rc<SavedSession>> {
        let sessions = self.sessions.as_ref()?;
        sessions.get(&key).or_else(|| {
            let saved = Rc::<SavedSession>::default();
            sessions.insert(key, saved.clone());
            Some(saved)
        })
    }

    /// Gives `c` the certificate and the key in `files`, and returns when they were read.
    ///
    /// # Safety
    /// `c` must be a live connection with a pool and `ssl`.
    unsafe fn identify(&self, c: *mut ngx_connection_t, files: &[String; 2]) -> Option<Instant> {
        let known = self.identities.get(files).filter(|it| it.read.elapsed() < IDENTITY_VALID);

        // SAFETY: the caller's promise. Each object takes references of its own to what is copied.
        unsafe {
            let ssl = (*(*c).ssl).connection;
            let copy = |to, from| (shim::ngx_shim_ssl_copy_identity(to, from) == OK).then_some(());
            if let Some(identity) = known {
                return copy(ssl, identity.holder.as_ptr()).map(|()| identity.read);
            }

            let pool = MemoryPool::new((*c).pool);
            let [certificate, key] = files.each_ref().map(|file| pool.string(file.as_bytes()).ok());
            let (certificate, key) = (&mut certificate?, &mut key?);
            if shim::ngx_shim_ssl_connection_certificate(c, certificate, key, self.passwords) != OK
            {
                return None;
            }

            let (holder, read) = (NonNull::new(SSL_new((*self.ssl).ctx))?, Instant::now());
            let identity = Rc::new(Identity { holder, read });
            copy(holder.as_ptr(), ssl)?;
            self.identities.insert(files.clone(), identity);
            Some(read)
        }
    }
}

impl Drop for Identity {
    fn drop(&mut self) {
        // SAFETY: the object is ours.
        unsafe { SSL_free(self.holder.as_ptr()) };
    }
}

/// Has the certificate checked for `name`, a DNS name or an IP address. A DNS name is sent as SNI.
///
/// # Safety
/// `ssl` must be alive.
unsafe fn expect_name(ssl: *mut SSL, name: &str) -> Result<(), Error> {
    let invalid = || Error::TlsName(name.into());
    let text = CString::new(name).map_err(|_| invalid())?;

    // SAFETY: the caller's promise; OpenSSL copies the name.
    let named = unsafe {
        let expected = SSL_get0_param(ssl);
        X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
        if name.parse::<IpAddr>().is_ok() {
            X509_VERIFY_PARAM_set1_ip_asc(expected, text.as_ptr()) == 1
        } else {
            X509_VERIFY_PARAM_set1_host(expected, text.as_ptr(), name.len()) == 1
                && shim::ngx_shim_ssl_set_server_name(ssl, text.as_ptr()) == 1
        }
    };
    named.then_some(()).ok_or_else(invalid)
}

unsafe extern "C" fn handshake_ended(c: *mut ngx_connection_t) {
    // SAFETY: nginx calls this for the connection of a socket that waits in `handshake`.
    unsafe {
        (*(*c).ssl).handler = None;
        socket::resume(c);
    }
}

/// Variables may choose any number of keys, so the number of entries has a limit.
struct BoundedCache<K, V> {
    entries: RefCell<IndexMap<K, V>>,
    limit: usize,
}

impl<K: Hash + Eq, V: Clone> BoundedCache<K, V> {
    fn new(limit: usize) -> Self {
        Self { entries: RefCell::default(), limit }
    }

    fn get(&self, key: &K) -> Option<V> {
        self.entries.borrow().get(key).cloned()
    }

    /// A full cache drops a random entry. If it dropped the oldest, a broadcast to one server too
    /// many would lose each entry just before its use.
    fn insert(&self, key: K, value: V) {
        let mut entries = self.entries.borrow_mut();
        if entries.len() == self.limit && !entries.contains_key(&key) {
            entries.swap_remove_index(fastrand::usize(..self.limit));
        }
        entries.insert(key, value);
    }
}
