//! Which successes agree, under `fanout_agree`.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::ledger::{Record, TaskId};
use super::outcome::Vote;

#[derive(Default)]
pub(super) struct Votes {
    blocs: HashMap<Vote, Bloc>,
    count: usize,
    /// The largest, and of equals the one with the earliest declared task.
    pub leader: Option<Bloc>,
}

/// The tasks that have one value.
#[derive(Clone, Copy)]
pub(super) struct Bloc {
    pub vote: Vote,
    size: usize,
    /// The group and the id of the earliest declared.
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
        let bloc = self.blocs.entry(vote).or_insert(Bloc { vote, size: 0, first: own });
        (bloc.size, bloc.first) = (bloc.size + 1, bloc.first.min(own));

        let rank = |bloc: &Bloc| (bloc.size, Reverse(bloc.first));
        self.leader = self.leader.into_iter().chain([*bloc]).max_by_key(rank);
    }

    /// The votes that are not the leader's.
    pub fn dissent(&self) -> usize {
        self.count - self.leader.map_or(0, |leader| leader.size)
    }
}
