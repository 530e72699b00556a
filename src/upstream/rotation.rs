//! Weighted round robin, in the order that nginx's gives.
//!
//! nginx looks at every server for each choice. Those of one weight always take their turns in order,
//! so this looks only at the next of each weight.

use std::cell::Cell;
use std::rc::Rc;

use indexmap::IndexMap;

use super::member::Member;

/// Turns that are passed over, beyond one for each member, before the weights are given up on.
const PATIENCE: usize = 1000;

pub struct Rotation {
    members: Vec<Rc<Member>>,
    classes: Vec<Class>,
    total: isize,
}

/// The members that have one weight.
struct Class {
    weight: isize,
    places: Vec<usize>,
    next: Cell<usize>,
    /// nginx's `current_weight` of the next.
    credit: Cell<isize>,
}

impl Rotation {
    pub fn new(members: Vec<Rc<Member>>) -> Self {
        let mut places = IndexMap::<_, Vec<_>>::new();
        for (place, member) in members.iter().enumerate() {
            places.entry(member.entry.weight as isize).or_default().push(place);
        }
        let class = |(weight, places)| Class { weight, places, next: 0.into(), credit: 0.into() };
        let total = members.iter().map(|member| member.entry.weight as isize).sum();
        Self { members, classes: places.into_iter().map(class).collect(), total }
    }

    pub fn members(&self) -> &[Rc<Member>] {
        &self.members
    }

    /// The next member that `fits`.
    pub fn next(&self, fits: impl Fn(&Member) -> bool) -> Option<&Rc<Member>> {
        let fitting = || self.members.iter().filter(|member| fits(member));
        fitting().next()?;
        let mut turns = std::iter::from_fn(|| self.turn()).take(self.members.len() + PATIENCE);
        turns.find(|member| fits(member)).or_else(|| fastrand::choice(Vec::from_iter(fitting())))
    }

    fn turn(&self) -> Option<&Rc<Member>> {
        self.classes.iter().for_each(|class| class.credit.set(class.credit.get() + class.weight));
        let place = |class: &Class| class.places[class.next.get()];
        let best = self.classes.iter().min_by_key(|class| (-class.credit.get(), place(class)))?;

        let member = &self.members[place(best)];
        best.next.set((best.next.get() + 1) % best.places.len());
        if best.next.get() == 0 {
            best.credit.set(best.credit.get() - self.total);
        }
        Some(member)
    }
}
