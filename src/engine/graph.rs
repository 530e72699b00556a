//! Checks on the dependencies between groups.

use std::collections::VecDeque;

/// Returns a group that depends on itself, directly or not, if there is one.
pub fn find_cycle<'a>(count: usize, after: impl Fn(usize) -> &'a [usize]) -> Option<usize> {
    #[derive(Clone, Copy, PartialEq)]
    enum Mark {
        New,
        OnPath,
        Done,
    }

    let mut marks = vec![Mark::New; count];
    // The search keeps its path on the heap, because a client may post a chain of 10,000 items.
    let mut path = Vec::new();

    for root in 0..count {
        if marks[root] == Mark::New {
            marks[root] = Mark::OnPath;
            path.push((root, after(root).iter()));
        }
        while let Some((group, edges)) = path.last_mut() {
            match edges.next().map(|&next| (next, marks[next])) {
                Some((next, Mark::OnPath)) => return Some(next),
                Some((next, Mark::New)) => {
                    marks[next] = Mark::OnPath;
                    path.push((next, after(next).iter()));
                }
                Some((_, Mark::Done)) => {}
                None => {
                    marks[*group] = Mark::Done;
                    path.pop();
                }
            }
        }
    }

    None
}

/// The place of one of `pairs` whose first group does not wait for its second, directly or not.
///
/// One search serves all the pairs that share a group, and ends when it has found their others. So
/// it runs from the side that has fewer groups.
pub fn find_unordered<'a>(
    count: usize,
    after: impl Fn(usize) -> &'a [usize],
    pairs: &[(usize, usize)],
) -> Option<usize> {
    let mut dependents = vec![Vec::new(); count];
    (0..count).for_each(|group| after(group).iter().for_each(|&it| dependents[it].push(group)));

    let (mut by_first, mut by_second) = (vec![Vec::new(); count], vec![Vec::new(); count]);
    for (place, &(first, second)) in pairs.iter().enumerate() {
        by_first[first].push((second, place));
        by_second[second].push((first, place));
    }
    let searches = |goals: &[Vec<_>]| goals.iter().filter(|it| !it.is_empty()).count();
    let backwards = searches(&by_first) < searches(&by_second);
    let edges = |group: usize| if backwards { after(group) } else { &dependents[group][..] };

    // For each group, the start of the last search that reached it.
    let mut reached = vec![None; count];
    for (start, goals) in if backwards { by_first } else { by_second }.into_iter().enumerate() {
        let mut frontier = VecDeque::from([start]);
        for (goal, place) in goals {
            while reached[goal] != Some(start) {
                let Some(group) = frontier.pop_front() else { return Some(place) };
                frontier.extend(
                    edges(group).iter().filter(|&&it| reached[it].replace(start) != Some(start)),
                );
            }
        }
    }
    None
}
