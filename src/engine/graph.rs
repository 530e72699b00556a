//! Checks on the dependencies between groups.

/// A group that depends on itself, directly or not, if there is one.
pub fn find_cycle<'a>(count: usize, after: impl Fn(usize) -> &'a [usize]) -> Option<usize> {
    #[derive(Clone, Copy, PartialEq)]
    enum Mark {
        New,
        OnPath,
        Done,
    }

    let mut marks = vec![Mark::New; count];
    // Depth first, on the heap: a client may post one chain of 10,000 items.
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
