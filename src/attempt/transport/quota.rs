//! How many connections to servers the worker may have. They must leave nginx enough for its
//! clients, and those to one host must leave some for the other hosts.

use crate::limit::{Quota, Usage};
use crate::runtime::Capacity;

#[derive(Clone, Copy)]
pub struct Slots {
    pub capacity: Capacity,
    /// The idle connections, which could be closed to free more slots.
    pub idle: usize,
    /// The connections in use.
    pub usage: Usage,
}

impl Slots {
    /// Whether one more connection would have nginx evict an idle client for each new one.
    pub fn is_short(self) -> bool {
        self.capacity.free <= self.sixteenth() + 1
    }

    /// Whether an idle connection must close before another opens. A few may always stay, or a
    /// healthy host would lose its own while a stalled one holds the slots.
    pub fn is_crowded(self) -> bool {
        self.idle > self.sixteenth() && self.capacity.free < self.usage.total + self.margin()
    }

    /// Leaves a free slot for each connection in use, because its other end takes one if the server is
    /// this nginx. The margin gives way in a worker full of clients, which must still be served.
    #[inline]
    pub fn quota(self, depth: u8) -> Quota {
        let (usage, unused) = (self.usage, self.capacity.free + self.idle);
        let all = unused + usage.total;
        let common = (all.saturating_sub(self.margin()) / 2).max(all.div_ceil(3));
        if usage.total < common {
            return Quota { common, ..Quota::default() };
        }

        // Once clients have taken the slots that were left for the other ends, the reserve may use
        // more of what is spare.
        let (spare, reserve) = (unused + usage.reserved, self.sixteenth());
        let is_overrun = usage.total - usage.reserved > spare;
        let part = if is_overrun { spare * 3 / 4 } else { spare.saturating_sub(1) / 2 };
        // The tasks of a nested fan-out must find a connection when no other task does.
        let stretch = match depth {
            0 => (2 * reserve).min(part),
            _ => (2 * reserve + reserve / 4 + 1).min(spare * 7 / 8),
        };
        Quota { common, reserve: reserve.min(part), stretch }
    }

    /// With fewer free slots than this, nginx evicts idle clients. It is also the size of the reserve.
    fn sixteenth(self) -> usize {
        self.capacity.total / 16
    }

    /// The slots that stay free besides one for each connection in use.
    fn margin(self) -> usize {
        5 * self.capacity.total / 32
    }
}
