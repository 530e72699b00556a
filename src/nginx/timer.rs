//! Sleeping on nginx's timers.

use std::cell::UnsafeCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use nginx_sys::{ngx_add_timer, ngx_current_msec, ngx_event_t, ngx_msec_t};

use super::event::{self, Signal};

/// nginx compares timers by their signed difference, which has 32 bits on some machines.
const LONGEST: Duration = Duration::from_millis(i32::MAX as u64 / 2);

/// Ends at its deadline, never before. While it runs, a worker that exits gracefully waits for it.
pub struct Sleep {
    deadline: Instant,
    is_cancelable: bool,
    timer: Option<Rc<Timer>>,
}

#[repr(C)]
struct Timer {
    /// The event comes first, so that a pointer to it is a pointer to the timer.
    event: UnsafeCell<ngx_event_t>,
    signal: Signal,
}

/// The milliseconds of nginx's own clock, which is read once in each turn of the loop. They may wrap.
pub fn turn_millis() -> usize {
    // SAFETY: only this thread sets the clock.
    unsafe { ngx_current_msec }
}

/// Reads a clock that is the same in all processes, and never steps back.
pub fn system_uptime() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Sleep {
    pub fn until(deadline: Instant) -> Self {
        Self { deadline, is_cancelable: false, timer: None }
    }

    pub fn after(delay: Duration) -> Self {
        Self::until(Instant::now() + delay)
    }

    /// Makes a sleep that an exiting worker does not wait for.
    pub fn cancelable(self) -> Self {
        Self { is_cancelable: true, ..self }
    }

    #[inline(never)]
    fn arm(&mut self, cx: &Context) -> Poll<()> {
        let new = || Rc::new(Timer { event: event::new(expire), signal: Signal::default() });
        let timer = self.timer.get_or_insert_with(new);
        timer.signal.register(cx);
        // SAFETY: the event has its final address, and leaves the tree when the timer is dropped.
        unsafe {
            let event = event::prepare(&timer.event);
            (*event).set_cancelable(self.is_cancelable.into());
            if has_passed(event, self.deadline) { Poll::Ready(()) } else { Poll::Pending }
        }
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<()> {
        // SAFETY: the event is ours, and nginx is not running meanwhile.
        let is_armed = |timer: &&Rc<Timer>| unsafe { (*timer.event.get()).timer_set() != 0 };
        if let Some(timer) = self.timer.as_ref().filter(is_armed) {
            timer.signal.register(cx);
            return Poll::Pending;
        }
        self.arm(cx)
    }
}

/// Returns whether `deadline` has passed, and otherwise has the timer of `event` run until then.
///
/// # Safety
/// `event` must be alive, and must leave nginx's timer tree before it is freed.
pub(super) unsafe fn has_passed(event: *mut ngx_event_t, deadline: Instant) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        if (*event).timer_set() != 0 {
            return false;
        }
        // nginx's clock stands still while a handler runs, so its timers can fire early.
        let left = deadline.saturating_duration_since(Instant::now());
        if !left.is_zero() {
            ngx_add_timer(event, left.min(LONGEST).as_nanos().div_ceil(1_000_000) as ngx_msec_t);
        }
        left.is_zero()
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        event::disarm(&self.event);
    }
}

unsafe extern "C" fn expire(event: *mut ngx_event_t) {
    // SAFETY: nginx calls this only for the event of a live timer.
    unsafe { &*event.cast::<Timer>() }.signal.wake();
}
