//! Where the head of a success is left at once, and its body as it arrives.

use std::cell::{Cell, RefCell, RefMut};

use crate::engine::Response;

/// A server is not read while so much waits.
const CAPACITY: usize = 64 * 1024;

#[derive(Default)]
pub struct Tap {
    head: Cell<Option<Box<Response>>>,
    length: Cell<Option<u64>>,
    bytes: RefCell<Vec<u8>>,
}

impl Tap {
    pub fn take_head(&self) -> Option<Box<Response>> {
        self.head.take()
    }

    /// The size of the whole body, if the head has stated it.
    pub fn length(&self) -> Option<u64> {
        self.length.get()
    }

    /// What has arrived, and has not been removed from here.
    pub fn bytes(&self) -> RefMut<'_, Vec<u8>> {
        self.bytes.borrow_mut()
    }

    pub(super) fn open(&self, head: Box<Response>, length: Option<u64>) {
        self.head.set(Some(head));
        self.length.set(length);
    }

    pub(super) fn room(&self) -> usize {
        CAPACITY.saturating_sub(self.bytes.borrow().len())
    }
}
