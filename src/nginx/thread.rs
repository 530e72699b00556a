//! Work on one of nginx's thread pools.

use std::ffi::c_void;
use std::time::Duration;

use futures_util::future::{Either, select};
use nginx_sys::{
    ngx_event_t, ngx_log_t, ngx_thread_pool_add, ngx_thread_pool_t, ngx_thread_task_post,
    ngx_thread_task_t,
};
use tokio::sync::oneshot;

use super::conf::Conf;
use super::error::{Error, NoMemory};
use super::ffi::{OK, guard};
use super::log::ErrorLog;
use super::timer::Sleep;

/// Lives as long as the configuration.
pub struct ThreadPool(*mut ngx_thread_pool_t);

/// Belongs to nginx from when it is posted until it completes, so nobody need wait for it.
struct Posted {
    task: ngx_thread_task_t,
    work: Option<Box<dyn FnOnce() + Send>>,
    finished: bool,
    done: oneshot::Sender<bool>,
}

impl ThreadPool {
    /// nginx checks that the pool exists once it has read the whole configuration.
    pub fn named(conf: &Conf, name: &str) -> Result<Self, Error> {
        let mut name = conf.pool().string(name.as_bytes())?;
        // SAFETY: the name is in the configuration's pool.
        let pool = unsafe { ngx_thread_pool_add(conf.as_ptr(), &mut name) };
        if pool.is_null() { Err(NoMemory.into()) } else { Ok(Self(pool)) }
    }

    pub async fn run(&self, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let (done, mut result) = oneshot::channel();
        // SAFETY: nginx's tasks start out as zeros.
        let task = unsafe { std::mem::zeroed() };
        let posted = Box::into_raw(Box::new(Posted {
            task,
            work: Some(Box::new(work)),
            finished: false,
            done,
        }));

        // SAFETY: it is freed by `complete`, or here if nginx does not take it.
        unsafe {
            let task = &raw mut (*posted).task;
            (*task).ctx = posted.cast();
            (*task).handler = Some(execute);
            (*task).event.data = posted.cast();
            (*task).event.handler = Some(complete);
            (*task).event.log = ErrorLog::main().as_ptr();

            if ngx_thread_task_post(self.0, task) != OK {
                drop(Box::from_raw(posted));
                return Err(Error::QueueFull);
            }
        }

        loop {
            // An exiting worker waits for timers, but not for threads.
            match select(&mut result, Sleep::after(Duration::from_secs(3600))).await {
                Either::Left((Ok(true), _)) => return Ok(()),
                Either::Left(_) => return Err(Error::Panicked),
                Either::Right(_) => {}
            }
        }
    }
}

unsafe extern "C" fn execute(posted: *mut c_void, _: *mut ngx_log_t) {
    let posted = posted.cast::<Posted>();
    // SAFETY: until it completes, only this thread touches these two fields.
    unsafe { (*posted).finished = (*posted).work.take().and_then(guard).is_some() };
}

unsafe extern "C" fn complete(event: *mut ngx_event_t) {
    // SAFETY: nginx calls this once, on the worker's thread, and is done with the task.
    let posted = unsafe { Box::from_raw((*event).data.cast::<Posted>()) };
    let _ = posted.done.send(posted.finished);
}
