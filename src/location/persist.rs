//! The extra configuration of a location with `fanout_stragglers persist`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub struct Persist {
    pub id: LocationId,
    /// The id as JSON, which is a part of the spool's format.
    pub stored_id: Arc<str>,
    /// The names of the location's variables, and the indexes of those that are stored with a job.
    pub variables: Vec<String>,
    pub kept: Vec<usize>,
}

/// Identifies a location, even after the configuration has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocationId {
    /// The first name of the location's server.
    pub server: String,
    pub name: String,
    /// The first address of the server, and the names of the enclosing locations.
    pub within: String,
}

impl LocationId {
    /// Finds the `stored` id among `ids`. Without an exact match, the location may have moved, so
    /// an id with the same server and name is taken if it is the only one.
    pub fn find<'a>(stored: &str, ids: impl Iterator<Item = &'a Self> + Clone) -> Option<&'a Self> {
        let own: Self = serde_json::from_str(stored).ok()?;
        let mut alike = ids.filter(|it| (&it.server, &it.name) == (&own.server, &own.name));
        let same = alike.clone().find(|it| **it == own);
        same.or_else(|| alike.next().filter(|first| alike.all(|it| it == *first)))
    }
}

#[test]
fn a_location_that_has_moved_is_found_unless_that_is_a_guess() {
    let id = |server: &str, name: &str, within: &str| LocationId {
        server: server.into(),
        name: name.into(),
        within: within.into(),
    };
    let stored = serde_json::to_string(&id("a", "/x", ":80")).unwrap();
    let find =
        |ids: &[LocationId]| LocationId::find(&stored, ids.iter()).map(|it| it.within.clone());

    assert_eq!(find(&[id("a", "/x", ":81"), id("a", "/x", ":80")]).unwrap(), ":80");
    assert_eq!(find(&[id("b", "/x", ":80"), id("a", "/x", ":81")]).unwrap(), ":81");
    assert_eq!(find(&[id("a", "/x", ":81"), id("a", "/x", ":82")]), None);
    assert_eq!(find(&[id("b", "/x", ":80"), id("a", "/y", ":80")]), None);
}
