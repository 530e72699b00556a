//! Lets a computation be paused and stopped. It runs on a stack of its own, and counts its work.
//! After each portion of work it returns to its caller, who decides whether and when it goes on.
//!
//! Every loop in a program's functions must call `tick` or `spend`, or use something that does.
//! Outside a `Fiber`, as when a program is compiled, they do nothing.

use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, CoroutineResult, Yielder};

/// The ticks in one portion of work. A tick stands for up to about 50 ns.
pub const PORTION: usize = 1024;

/// Copying or scanning this many bytes counts as one tick.
pub const BYTES_PER_TICK: usize = 32;

/// The most stack that a computation may use.
pub const MAX_STACK: usize = 16 << 20;

/// The stack is measured only between portions, and jaq frees its iterators by recursion. So the
/// mapping is larger than the limit. Its pages cost nothing until they are touched.
const STACK_MAPPING: usize = 3 * MAX_STACK;

/// A stack that was used no deeper than this is kept for the next computation.
const SHALLOW: usize = 256 << 10;

/// The computation has been told to stop, and its result will be ignored.
#[derive(Debug)]
pub struct Stopped;

/// What a computation reports after a portion of work.
pub struct Report {
    /// The deepest that its stack has been at a report, in bytes.
    pub stack: usize,
    /// The bytes that it is about to allocate.
    pub wanted: usize,
}

/// A fiber yields the address of its stack's top and the bytes that it wants. It gets back whether it
/// must stop.
type Switch = Yielder<bool, (usize, usize)>;

struct Meter {
    fuel: Cell<isize>,
    is_stopped: Cell<bool>,
    /// This is null unless a fiber is running.
    switch: Cell<*const Switch>,
}

thread_local! {
    static METER: Meter = const {
        Meter { fuel: Cell::new(0), is_stopped: Cell::new(false), switch: Cell::new(ptr::null()) }
    };
    static SPARE_STACK: Cell<Option<DefaultStack>> = const { Cell::new(None) };
}

/// Counts work, which may pause here. Fails once the computation must stop.
#[inline]
pub fn tick(ticks: usize) -> Result<(), Stopped> {
    METER.with(|meter| {
        meter.fuel.set(meter.fuel.get().wrapping_sub(ticks as isize));
        if meter.fuel.get() < 0 {
            meter.report(0);
        }
        if meter.is_stopped.get() { Err(Stopped) } else { Ok(()) }
    })
}

/// Works like `tick`, for work that must be done even after a stop, or that soon ends by itself.
///
/// Most calls are under a rare condition. If this were inlined, the compiler would look up the
/// thread-local variable before that condition.
#[inline(never)]
pub fn spend(ticks: usize) {
    let _ = tick(ticks);
}

/// Asks whether the computation may allocate a large block.
pub fn reserve(bytes: usize) -> Result<(), Stopped> {
    METER.with(|meter| meter.report(bytes));
    tick(0)
}

impl Meter {
    #[cold]
    fn report(&self, wanted: usize) {
        // While a panic unwinds, the whole thread counts as panicking, so others must not run.
        if self.switch.get().is_null() || std::thread::panicking() {
            return self.fuel.set(PORTION as isize);
        }
        let switch = self.switch.replace(ptr::null());
        // SAFETY: the pointer is set only while its fiber runs, and it points into that fiber's stack.
        let must_stop = unsafe { &*switch }.suspend(((&raw const switch).addr(), wanted));
        self.switch.set(switch);
        self.is_stopped.set(must_stop);
    }
}

pub enum Progress<T> {
    Paused(Report),
    /// The output is `None` if the computation has panicked.
    Ended {
        output: Option<T>,
        ticks: usize,
    },
}

pub struct Fiber<T> {
    /// This is `None` once the computation has ended.
    coroutine: Option<Coroutine<bool, (usize, usize), Option<T>>>,
    stack_base: usize,
    stack: usize,
}

impl<T: 'static> Fiber<T> {
    pub fn new(work: impl FnOnce() -> T + 'static) -> io::Result<Self> {
        let stack = SPARE_STACK.take().map_or_else(|| DefaultStack::new(STACK_MAPPING), Ok)?;
        let stack_base = stack.base().get();
        let coroutine = Coroutine::with_stack(stack, |switch: &Switch, _| {
            METER.with(|meter| meter.switch.set(switch));
            catch_unwind(AssertUnwindSafe(work)).ok()
        });
        Ok(Self { coroutine: Some(coroutine), stack_base, stack: 0 })
    }

    /// Does the next portion of work.
    pub fn resume(&mut self, must_stop: bool) -> Progress<T> {
        // jaq may ask each level of a recursion for its size, and counts no tick for that.
        let fuel = (PORTION / (1 + self.stack / (32 << 10))) as isize;
        let coroutine = self.coroutine.as_mut().expect("the fiber has not ended");

        let (step, left) = METER.with(|meter| {
            meter.fuel.set(fuel);
            let step = coroutine.resume(must_stop);
            meter.switch.set(ptr::null());
            meter.is_stopped.set(false);
            (step, meter.fuel.get())
        });

        match step {
            CoroutineResult::Yield((top, wanted)) => {
                self.stack = self.stack.max(self.stack_base.saturating_sub(top));
                Progress::Paused(Report { stack: self.stack, wanted })
            }
            CoroutineResult::Return(output) => {
                let stack = self.coroutine.take().map(Coroutine::into_stack);
                if self.stack <= SHALLOW {
                    SPARE_STACK.set(stack);
                }
                Progress::Ended { output, ticks: (fuel - left).max(0) as usize }
            }
        }
    }
}

impl<T> Fiber<T> {
    pub fn has_ended(&self) -> bool {
        self.coroutine.is_none()
    }
}

/// A fiber that is dropped early is stopped and run to its end, without a pause. corosensei would
/// unwind it instead, which is much slower.
impl<T> Drop for Fiber<T> {
    fn drop(&mut self) {
        let Some(coroutine) = self.coroutine.as_mut().filter(|it| it.started()) else { return };
        METER.with(|meter| {
            while !coroutine.done() {
                meter.fuel.set(PORTION as isize);
                coroutine.resume(true);
            }
            meter.switch.set(ptr::null());
            meter.is_stopped.set(false);
        });
    }
}
