//! The order in which the tasks of one group start.
//!
//! A `task_at` argument returns the group's task at an offset, or `None` past its last known task.

use super::results::TaskId;

#[derive(Default)]
pub(super) struct StartOrder {
    /// How many tasks have started, or have been passed over because they need no start.
    taken: usize,
    /// Those of the `taken` tasks that have yet to start, because later ones have overtaken them.
    overtaken: Vec<TaskId>,
    /// The first `rotating` tasks start in turn from `first`.
    first: usize,
    rotating: usize,
}

impl StartOrder {
    /// Lets the first `count` tasks start in turn from the one at `first`.
    pub fn rotate(&mut self, first: usize, count: usize) {
        (self.first, self.rotating) = (first, count);
    }

    #[inline(always)]
    pub fn next(&self, task_at: impl Fn(usize) -> Option<TaskId>) -> Option<TaskId> {
        self.overtaken.first().copied().or_else(|| task_at(self.offset(self.taken)))
    }

    /// Returns the `next` task and all that come after it.
    pub fn remaining(
        &self,
        task_at: impl Fn(usize) -> Option<TaskId>,
    ) -> impl Iterator<Item = TaskId> {
        let rest = (self.taken..).map_while(move |turn| task_at(self.offset(turn)));
        self.overtaken.iter().copied().chain(rest)
    }

    /// Takes out the `next` task.
    #[inline(always)]
    pub fn advance(&mut self) {
        if self.overtaken.is_empty() { self.taken += 1 } else { _ = self.overtaken.remove(0) }
    }

    /// Takes out a task before its turn.
    #[cold]
    pub fn overtake(&mut self, task: TaskId, task_at: impl Fn(usize) -> Option<TaskId>) {
        while !self.overtaken.contains(&task) {
            let next = task_at(self.offset(self.taken));
            self.overtaken.push(next.expect("the task is in the queue"));
            self.taken += 1;
        }
        self.overtaken.retain(|&other| other != task);
    }

    #[inline(always)]
    fn offset(&self, turn: usize) -> usize {
        let Self { first, rotating, .. } = *self;
        if first > 0 && turn < rotating { (turn + first % rotating) % rotating } else { turn }
    }
}
