//! Runs work on one of nginx's thread pools.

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

/// The pool lives as long as the configuration.
pub struct ThreadPool(*mut ngx_thread_pool_t);

/// nginx owns this from when it is posted until it completes, so nobody has to wait for it.
struct Posted<F, T> {
    task: ngx_thread_task_t,
    work: F,
    /// This stays `None` if the work panicked.
    output: Option<T>,
    done: oneshot::Sender<Option<T>>,
}

impl ThreadPool {
    /// nginx checks that the pool exists once it has read the whole configuration.
    pub fn named(conf: &Conf, name: &str) -> Result<Self, Error> {
        let mut name = conf.pool().string(name.as_bytes())?;
        // SAFETY: the name is in the configuration's pool.
        let pool = unsafe { ngx_thread_pool_add(conf.as_ptr(), &mut name) };
        if pool.is_null() { Err(NoMemory.into()) } else { Ok(Self(pool)) }
    }

    /// Queues one call of `work` at once. It and its output are dropped on the worker's thread.
    pub fn run<F, T>(&self, work: F) -> impl Future<Output = Result<T, Error>> + use<F, T>
    where
        F: FnMut() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (done, mut result) = oneshot::channel();
        // SAFETY: nginx's tasks start out as zeros.
        let task = unsafe { std::mem::zeroed() };
        let posted = Box::into_raw(Box::new(Posted { task, work, output: None, done }));

        // SAFETY: it is freed by `complete`, or here if nginx does not take it.
        unsafe {
            let task = &raw mut (*posted).task;
            (*task).ctx = posted.cast();
            (*task).handler = Some(execute::<F, T>);
            (*task).event.data = posted.cast();
            (*task).event.handler = Some(complete::<F, T>);
            (*task).event.log = ErrorLog::main().as_ptr();

            if ngx_thread_task_post(self.0, task) != OK {
                drop(Box::from_raw(posted));
            }
        }

        async move {
            loop {
                // An exiting worker waits for timers, but not for threads.
                let hold = Sleep::after(Duration::from_secs(3600));
                if let Either::Left((output, _)) = select(&mut result, hold).await {
                    return output.or(Err(Error::QueueFull))?.ok_or(Error::Panicked);
                }
            }
        }
    }
}

unsafe extern "C" fn execute<F: FnMut() -> T, T>(posted: *mut c_void, _: *mut ngx_log_t) {
    let posted = posted.cast::<Posted<F, T>>();
    // SAFETY: until it completes, only this thread touches these two fields.
    unsafe { (*posted).output = guard(&mut (*posted).work) };
}

unsafe extern "C" fn complete<F, T>(event: *mut ngx_event_t) {
    // SAFETY: nginx calls this once, on the worker's thread, and is done with the task.
    let Posted { work, output, done, .. } =
        *unsafe { Box::from_raw((*event).data.cast::<Posted<F, T>>()) };
    guard(move || drop((work, done.send(output))));
}
