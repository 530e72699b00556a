//! Which successes agree, under `fanout_agree`.

use std::cmp::Reverse;
use std::collections::HashMap;

use foldhash::fast::FixedState;

use super::results::{Record, TaskId};
use crate::response::Vote;

#[derive(Default)]
pub(super) struct Votes {
    groups: HashMap<Vote, VoteGroup, FixedState>,
    count: usize,
    /// The largest group. In a tie, the group with the earliest declared task leads.
    pub leader: Option<VoteGroup>,
}

/// The tasks that have voted for the same value.
#[derive(Clone, Copy)]
pub(super) struct VoteGroup {
    pub vote: Vote,
    size: usize,
    /// The directive and the id of its earliest declared task.
    pub first: (usize, TaskId),
}

impl Votes {
    /// Counts a task's vote, if it has one.
    pub fn add(&mut self, task: TaskId, record: &Record) {
        let Some(vote) = record.vote().filter(|_| !record.optional) else { return };
        self.count += 1;
        if vote == Vote::Void {
            return;
        }

        let own = (record.group, task);
        let group = self.groups.entry(vote).or_insert(VoteGroup { vote, size: 0, first: own });
        (group.size, group.first) = (group.size + 1, group.first.min(own));

        let rank = |group: &VoteGroup| (group.size, Reverse(group.first));
        self.leader = self.leader.into_iter().chain([*group]).max_by_key(rank);
    }

    /// Counts the votes that differ from the leader's.
    pub fn dissent(&self) -> usize {
        self.count - self.leader.map_or(0, |leader| leader.size)
    }
}
