//! A file or a syslog server, kept as nginx keeps those of `access_log`.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::ptr::NonNull;

use nginx_sys::{
    ngx_conf_open_file, ngx_cycle, ngx_list_push, ngx_open_file_t, ngx_str_t,
    ngx_syslog_add_header, ngx_syslog_peer_t, ngx_syslog_process_conf, ngx_syslog_send,
};
use ngx::core::NGX_CONF_OK;
use rustix::fs::OFlags;

use super::conf::Conf;
use super::error::{Error, NoMemory};
use super::ffi::AGAIN;

/// nginx opens the file once it has read the configuration, and again on USR1.
pub struct OpenFile {
    file: *mut ngx_open_file_t,
    /// Whether it is a pipe or a device. Then it has a descriptor that none of nginx's own logs uses,
    /// so that it alone can be made not to wait.
    may_block: bool,
    /// Whether a write has ended within a line, as on a full disk.
    is_torn: Cell<bool>,
}

pub struct Syslog(*mut ngx_syslog_peer_t);

impl OpenFile {
    /// `path` may be relative to nginx's prefix.
    pub fn new(conf: &Conf, path: &str) -> Result<Self, NoMemory> {
        let mut path = conf.pool().string(path.as_bytes())?;
        // SAFETY: the path is in the configuration's pool, and ends with a NUL.
        let file = unsafe { ngx_conf_open_file((*conf.as_ptr()).cycle, &mut path) };
        // SAFETY: it is null, or in the cycle's list.
        let name = unsafe { file.as_ref() }.ok_or(NoMemory)?.name;

        let found = std::fs::metadata(OsStr::from_bytes(name.as_bytes()));
        let may_block = found.is_ok_and(|metadata| !metadata.is_file());
        let file = if may_block { second_entry(conf, name)? } else { file };
        Ok(Self { file, may_block, is_torn: Cell::new(false) })
    }

    pub fn is_regular(&self) -> bool {
        self.file().metadata().is_ok_and(|metadata| metadata.is_file())
    }

    /// Appends `lines` with one write. If the last write ended within a line, that is ended first.
    pub fn append(&self, lines: &[u8]) -> io::Result<()> {
        // This is repeated, because nginx opens the file again without a word.
        if self.may_block {
            rustix::fs::fcntl_setfl(&*self.file(), OFlags::APPEND | OFlags::NONBLOCK)?;
        }
        if self.is_torn.get() {
            self.file().write_all(b"\n")?;
            self.is_torn.set(false);
        }
        let size = self.file().write(lines)?;
        self.is_torn.set(lines[..size].last().is_some_and(|&last| last != b'\n'));
        if size == lines.len() { Ok(()) } else { Err(io::Error::other("the write was incomplete")) }
    }

    fn file(&self) -> ManuallyDrop<File> {
        // SAFETY: in a worker the descriptor is open, and it is only borrowed.
        ManuallyDrop::new(unsafe { File::from_raw_fd((*self.file).fd) })
    }
}

/// Returns the second entry for `name` in nginx's list of open files, and adds one if there is none.
/// nginx gives the first entry to everyone else who asks for that name.
fn second_entry(conf: &Conf, name: ngx_str_t) -> Result<*mut ngx_open_file_t, NoMemory> {
    // SAFETY: each part of the list holds `nelts` files, which live as long as the cycle.
    unsafe {
        let list = &raw mut (*(*conf.as_ptr()).cycle).open_files;
        let parts = std::iter::successors(Some(&(*list).part), |part| part.next.as_ref());
        let files = parts.flat_map(|part| {
            (0..part.nelts).map(|index| part.elts.cast::<ngx_open_file_t>().add(index))
        });
        if let Some(file) = files.filter(|&file| (*file).name.as_bytes() == name.as_bytes()).nth(1)
        {
            return Ok(file);
        }
        let file = NonNull::new(ngx_list_push(list).cast()).ok_or(NoMemory)?;
        file.write(ngx_open_file_t { fd: -1, name, flush: None, data: std::ptr::null_mut() });
        Ok(file.as_ptr())
    }
}

impl Syslog {
    /// Reads the first argument of the current directive. nginx cuts that text at its commas.
    pub fn new(conf: &Conf) -> Result<Self, Error> {
        let peer = conf.pool().zeroed(1)?;
        // SAFETY: the peer is zeroed and in the configuration's pool. nginx logs what is wrong.
        let read = unsafe { ngx_syslog_process_conf(conf.as_ptr(), peer) };
        if read == NGX_CONF_OK { Ok(Self(peer)) } else { Err(Error::Syslog) }
    }

    /// Sends one datagram without waiting. nginx logs any failure except `WouldBlock`.
    pub fn send(&self, message: &[u8]) -> io::Result<()> {
        // SAFETY: the peer lasts as long as the cycle, and the header takes no more than its names
        // and this punctuation.
        unsafe {
            let names = (*ngx_cycle).hostname.len + (*self.0).tag.len;
            let mut datagram =
                Vec::with_capacity("<255>Jan 01 00:00:00  : ".len() + names + message.len());
            let end = ngx_syslog_add_header(self.0, datagram.as_mut_ptr());
            datagram.set_len(end.addr() - datagram.as_ptr().addr());
            datagram.extend_from_slice(message);

            let sent = ngx_syslog_send(self.0, datagram.as_mut_ptr(), datagram.len());
            match sent {
                AGAIN => Err(io::ErrorKind::WouldBlock.into()),
                ..0 => Err(io::Error::other("send() failed")),
                _ => Ok(()),
            }
        }
    }
}
