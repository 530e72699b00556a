//! How far each task of a job has come among its host's servers.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::rc::Rc;

use super::server::Server;
use crate::engine::{Failure, TaskId};

#[derive(Default)]
pub struct Tries {
    cursors: RefCell<Vec<Cursor>>,
    /// Failures that an attempt got past by going to another server, until they are reported.
    failovers: RefCell<VecDeque<(TaskId, Failure)>>,
}

/// Small, since each task that has started has one.
#[derive(Clone, Default)]
struct Cursor {
    /// Decides the order of the servers, for all of the task's attempts.
    turn: u32,
    /// The servers that all of them have left behind.
    tried: u32,
    server: Option<Rc<Server>>,
}

impl Tries {
    /// Begins an attempt. Only a task that has tried no server yet takes a `turn`.
    pub fn begin(&self, task: TaskId, turn: impl FnOnce() -> usize) {
        let mut cursor = self.cursor(task);
        cursor.server = None;
        if cursor.tried == 0 {
            cursor.turn = turn() as u32;
        }
    }

    pub fn server(&self, task: TaskId) -> Option<Rc<str>> {
        Some(self.cursors.borrow().get(task)?.server.as_ref()?.name().clone())
    }

    pub fn take_failover(&self) -> Option<(TaskId, Failure)> {
        self.failovers.borrow_mut().pop_front()
    }

    /// The task's turn, and the place of its next server in the order that this gives.
    pub(super) fn advance(&self, task: TaskId) -> (usize, usize) {
        let mut cursor = self.cursor(task);
        let place = cursor.tried;
        cursor.tried = place.wrapping_add(1);
        (cursor.turn as usize, place as usize)
    }

    /// From now on, a failure of the task is this server's.
    pub(super) fn reach(&self, task: TaskId, server: &Rc<Server>) {
        self.cursor(task).server = Some(server.clone());
    }

    pub(super) fn fail_over(&self, task: TaskId, failure: Failure) {
        let server = self.cursor(task).server.take();
        let failure = failure.at(server.as_ref().map(|server| &**server.name()));
        self.failovers.borrow_mut().push_back((task, failure));
    }

    fn cursor(&self, task: TaskId) -> RefMut<'_, Cursor> {
        RefMut::map(self.cursors.borrow_mut(), |cursors| {
            if cursors.len() <= task {
                cursors.resize(task + 1, Cursor::default());
            }
            &mut cursors[task]
        })
    }
}
