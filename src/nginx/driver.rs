//! Runs futures on the worker's event loop.
//!
//! A task is one future and one nginx event. Waking only posts that event, so a future is never
//! polled or dropped on the stack of whoever woke it, and may call into nginx freely.
//!
//! A task that keeps waking itself has long work to do. Such tasks take turns, for a moment in each
//! turn of the loop, so that the others wait no longer for many of them than for one.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::collections::{HashMap, VecDeque};
use std::mem::ManuallyDrop;
use std::ptr;
use std::rc::Rc;
use std::task::{Context, RawWaker, RawWakerVTable, Waker};
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use nginx_sys::{
    ngx_add_timer, ngx_delete_posted_event, ngx_event_t, ngx_msec_t, ngx_post_event,
    ngx_posted_events, ngx_posted_next_events, ngx_queue_t,
};

use super::event;
use super::ffi::{guard, shim};

/// A task that keeps waking itself is polled this many times before nginx looks for I/O.
const MAX_POLLS: usize = 2;

/// Busy tasks run for this long before nginx looks for I/O.
const BUSY_BUDGET: Duration = Duration::from_micros(500);

/// A worker that is exiting waits for timers, but not for posted events. So the busy tasks also have
/// a timer of this many milliseconds.
const BUSY_TIMER: ngx_msec_t = 1000;

#[repr(C)]
struct DriverTask {
    /// The event comes first, so that a pointer to it is a pointer to the task.
    event: UnsafeCell<ngx_event_t>,
    id: usize,
    /// Whether the task is in the busy queue, where no wake-up can move it ahead.
    busy: Cell<bool>,
    future: RefCell<LocalBoxFuture<'static, ()>>,
}

struct Busy {
    event: UnsafeCell<ngx_event_t>,
    queue: RefCell<VecDeque<usize>>,
}

thread_local! {
    // Never dropped: `exit()` would run the destructors after nginx has freed the cycle.
    static TASKS: ManuallyDrop<RefCell<HashMap<usize, Rc<DriverTask>, FixedState>>> =
        const { ManuallyDrop::new(RefCell::new(HashMap::with_hasher(FixedState::with_seed(0)))) };
    static BUSY: &'static Busy =
        Box::leak(Box::new(Busy { event: event::new(run_busy), queue: RefCell::default() }));
    static LAST_ID: Cell<usize> = const { Cell::new(0) };
}

/// Starts `future` from a timer of no delay, once the current handler has returned.
pub fn spawn(future: impl Future<Output = ()> + 'static) {
    spawn_with(|| future);
}

/// Does what `spawn` does, but makes the future on the heap, so that a large one is not copied.
#[inline(always)]
pub fn spawn_with<F: Future<Output = ()> + 'static>(make: impl FnOnce() -> F) {
    let mut future = Box::new_uninit();
    future.write(make());
    // SAFETY: it has just been written.
    start(Box::<F>::into_pin(unsafe { future.assume_init() }));
}

fn start(future: LocalBoxFuture<'static, ()>) {
    let id = LAST_ID.get().wrapping_add(1);
    LAST_ID.set(id);

    let (busy, future) = (Cell::new(false), future.into());
    let task = Rc::new(DriverTask { event: event::new(run), id, busy, future });
    // SAFETY: the event has its final address, and leaves the timer tree when the task is dropped.
    unsafe { ngx_add_timer(event::prepare(&task.event), 0) };

    // With `timer_resolution` no timer ends nginx's wait for I/O, so this one could be a tick late.
    // SAFETY: a running process has a cycle.
    if unsafe { shim::ngx_shim_timer_resolution() } != 0 {
        task.post(&raw mut ngx_posted_events);
    }
    TASKS.with(|tasks| tasks.borrow_mut().insert(id, task));
}

/// Polls every task in the next turn of the loop.
pub(super) fn wake_all() {
    // Between two turns, nginx before 1.23.3 would sleep on events in the ordinary queue.
    let post = |task: &Rc<DriverTask>| task.post(&raw mut ngx_posted_next_events);
    TASKS.with(|tasks| tasks.borrow().values().for_each(post));
}

pub(super) fn drop_all() {
    for task in TASKS.with(|tasks| tasks.take()) {
        guard(|| drop(task));
    }
}

unsafe extern "C" fn run(event: *mut ngx_event_t) {
    // SAFETY: nginx calls this only for the event of a live task.
    run_task(unsafe { (*event.cast::<DriverTask>()).id });
}

unsafe extern "C" fn run_busy(_: *mut ngx_event_t) {
    let (busy, start) = (BUSY.with(|&busy| busy), Instant::now());
    while start.elapsed() < BUSY_BUDGET {
        let Some(id) = busy.queue.borrow_mut().pop_front() else { break };
        run_task(id);
    }
    busy.schedule();
}

fn run_task(id: usize) {
    let Some(task) = TASKS.with(|tasks| tasks.borrow().get(&id).cloned()) else { return };

    if guard(|| task.poll()) != Some(false) {
        TASKS.with(|tasks| tasks.borrow_mut().remove(&id));
        guard(|| drop(task));
    }
}

impl Busy {
    fn schedule(&self) {
        event::disarm(&self.event);
        if !self.queue.borrow().is_empty() {
            // SAFETY: the event is never freed.
            unsafe {
                ngx_add_timer(event::prepare(&self.event), BUSY_TIMER);
                ngx_post_event(self.event.get(), &raw mut ngx_posted_next_events);
            }
        }
    }
}

impl DriverTask {
    /// Polls the future, and returns whether it has ended.
    fn poll(&self) -> bool {
        // SAFETY: the functions of the table treat the pointer as a mere number.
        let waker = unsafe { Waker::new(ptr::without_provenance(self.id), &WAKER) };
        event::disarm(&self.event);

        for _ in 0..if self.busy.take() { 1 } else { MAX_POLLS } {
            if self.future.borrow_mut().poll_unpin(&mut Context::from_waker(&waker)).is_ready() {
                return true;
            }
            if !self.unpost() {
                return false;
            }
        }

        self.busy.set(true);
        BUSY.with(|busy| {
            busy.queue.borrow_mut().push_back(self.id);
            busy.schedule();
        });
        false
    }

    fn post(&self, queue: *mut ngx_queue_t) {
        if !self.busy.get() {
            // SAFETY: the event leaves the queue when the task is dropped.
            unsafe { ngx_post_event(self.event.get(), queue) };
        }
    }

    /// Removes the posted event, and returns whether the task had been woken.
    fn unpost(&self) -> bool {
        let event = self.event.get();
        // SAFETY: the event is ours, and is in a queue exactly when it says so.
        unsafe { ((*event).posted() != 0).then(|| ngx_delete_posted_event(event)).is_some() }
    }
}

impl Drop for DriverTask {
    fn drop(&mut self) {
        self.unpost();
        event::disarm(&self.event);
    }
}

/// A waker is a task's id, so one that outlives its task, or leaves the thread, does nothing.
static WAKER: RawWakerVTable =
    RawWakerVTable::new(|id| RawWaker::new(id, &WAKER), wake, wake, drop);

fn wake(id: *const ()) {
    let post = |task: &Rc<DriverTask>| task.post(&raw mut ngx_posted_events);
    TASKS.with(|tasks| tasks.borrow().get(&id.addr()).map(post));
}
