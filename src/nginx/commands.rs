//! Intercepts the directives of other modules, which keep their settings in private structures.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::ptr;

use nginx_sys::{
    NGX_HTTP_LOC_CONF, NGX_HTTP_MODULE, NGX_HTTP_UPS_CONF, ngx_command_t, ngx_conf_t, ngx_uint_t,
};

use super::conf::Conf;
use super::error::NoMemory;
use super::ffi::guard;
use super::memory::MemoryPool;
use super::upstream::UpstreamBlock;

type DirectiveReader =
    unsafe extern "C" fn(*mut ngx_conf_t, *mut ngx_command_t, *mut c_void) -> *mut c_char;

/// What the module wants to hear of. Each function gets the configuration that nginx is reading.
#[derive(Clone, Copy)]
pub struct Listener {
    /// Says which directives of locations matter, by their names.
    pub is_wanted: fn(&str) -> bool,
    /// Is called before nginx reads one of those.
    pub on_location: unsafe fn(*mut ngx_conf_t),
    /// Is called with an upstream's name and a directive's words, after that has changed the balancer.
    pub on_balancer: unsafe fn(*mut ngx_conf_t, String, &[String]),
}

/// The commands whose readers have been replaced, each with its original reader.
struct Wrapped {
    commands: Vec<(*mut ngx_command_t, DirectiveReader)>,
    listener: Listener,
}

thread_local! {
    static WRAPPED: Cell<*const Wrapped> = const { Cell::new(ptr::null()) };
}

/// Wraps the directives that `listener` wants, and all those of `upstream` blocks.
///
/// The tables of commands outlive a reload, and this module need not. So they are restored with the
/// temporary pool, which nginx destroys once it has read this configuration, or has failed to.
pub fn intercept(conf: &Conf, listener: Listener) -> Result<(), NoMemory> {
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
                let stands_in = |block: u32| (*command).type_ & block as ngx_uint_t != 0;
                let fits = stands_in(NGX_HTTP_UPS_CONF)
                    || stands_in(NGX_HTTP_LOC_CONF)
                        && (*command).name.to_str().is_ok_and(listener.is_wanted);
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
        let Wrapped { commands, listener } = &*WRAPPED.get();
        let Some((_, reader)) = commands.iter().find(|(own, _)| *own == command) else {
            return ngx::core::NGX_CONF_ERROR.cast();
        };
        let Some(upstream) = UpstreamBlock::being_read(&Conf::new(cf)) else {
            if (*command).name.to_str().is_ok_and(listener.is_wanted) {
                guard(|| (listener.on_location)(cf));
            }
            return reader(cf, command, conf);
        };

        // A reader that has a block replaces the words of its directive.
        let words = guard(|| Conf::new(cf).lossy_words()).unwrap_or_default();
        let (before, result) = (upstream.balancer(), reader(cf, command, conf));
        // A repeated method changes only its arguments, and `sticky` may install itself later.
        let is_known = matches!((*command).name.as_bytes(), b"hash" | b"random" | b"sticky");
        if upstream.balancer() != before || is_known {
            guard(|| (listener.on_balancer)(cf, upstream.name(), &words));
        }
        result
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
