//! Intercepts the directives of other modules, which keep their settings in private structures.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::ptr;

use nginx_sys::{NGX_HTTP_LOC_CONF, NGX_HTTP_MODULE, ngx_command_t, ngx_conf_t, ngx_uint_t};

use super::conf::Conf;
use super::error::NoMemory;
use super::ffi::guard;
use super::memory::MemoryPool;

type DirectiveReader =
    unsafe extern "C" fn(*mut ngx_conf_t, *mut ngx_command_t, *mut c_void) -> *mut c_char;

/// It is called with the configuration that nginx is reading.
type Listener = unsafe fn(*mut ngx_conf_t);

/// The commands whose readers have been replaced, each with its original reader.
struct Wrapped {
    commands: Vec<(*mut ngx_command_t, DirectiveReader)>,
    listener: Listener,
}

thread_local! {
    static WRAPPED: Cell<*const Wrapped> = const { Cell::new(ptr::null()) };
}

/// Calls `listener` before nginx reads a directive of a location whose name `is_wanted`.
///
/// The tables of commands outlive a reload, and this module need not. So they are restored with the
/// temporary pool, which nginx destroys once it has read this configuration, or has failed to.
pub fn intercept(
    conf: &Conf,
    is_wanted: fn(&str) -> bool,
    listener: Listener,
) -> Result<(), NoMemory> {
    // SAFETY: the cycle has `modules_n` modules, and each table of commands is writable and ends
    // with an empty name. The pool keeps `wrapped` until its drop has undone all of this.
    unsafe {
        let (cycle, pool) = (&*(*conf.as_ptr()).cycle, MemoryPool::new((*conf.as_ptr()).temp_pool));
        let wrapped = pool.keep(Wrapped { commands: Vec::new(), listener })?;
        WRAPPED.set(wrapped);

        let modules = std::slice::from_raw_parts(cycle.modules, cycle.modules_n);
        for &module in modules.iter().filter(|&&it| (*it).type_ == NGX_HTTP_MODULE as ngx_uint_t) {
            let mut command = (*module).commands;
            while !command.is_null() && (*command).name.len > 0 {
                let fits = (*command).type_ & NGX_HTTP_LOC_CONF as ngx_uint_t != 0
                    && (*command).name.to_str().is_ok_and(is_wanted);
                if let Some(own) = (*command).set.filter(|_| fits) {
                    (*wrapped).commands.push((command, own));
                    (*command).set = Some(read);
                }
                command = command.add(1);
            }
        }
    }
    Ok(())
}

unsafe extern "C" fn read(
    cf: *mut ngx_conf_t,
    command: *mut ngx_command_t,
    conf: *mut c_void,
) -> *mut c_char {
    // SAFETY: nginx calls this only through a wrapped command, with what that one's reader expects.
    unsafe {
        let wrapped = &*WRAPPED.get();
        guard(|| (wrapped.listener)(cf));
        match wrapped.commands.iter().find(|(own, _)| *own == command) {
            Some((_, reader)) => reader(cf, command, conf),
            None => ngx::core::NGX_CONF_ERROR.cast(),
        }
    }
}

impl Drop for Wrapped {
    fn drop(&mut self) {
        for &(command, reader) in &self.commands {
            // SAFETY: a module's commands outlive the temporary pool.
            unsafe { (*command).set = Some(reader) };
        }
    }
}
