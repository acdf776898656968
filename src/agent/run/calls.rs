//! What a result shows of a run's calls.

use indexmap::IndexMap;
use runcell_bridge::CallRecord;

/// Up to this many calls are all listed. Of more, only this many failures are.
const FEW: usize = 8;
const MOST_OPERATIONS: usize = 30;

pub struct Digest {
    pub failures: Vec<CallRecord>,
    /// How many calls each operation had.
    pub counts: IndexMap<String, usize>,
}

/// `None` if the calls are few enough to list.
pub fn digest(calls: &[CallRecord]) -> Option<Digest> {
    if calls.len() <= FEW {
        return None;
    }
    let mut counts = IndexMap::new();
    for call in calls {
        let has_room = counts.len() < MOST_OPERATIONS || counts.contains_key(&call.path);
        let name = if has_room {
            call.path.as_str()
        } else {
            "(others)"
        };
        *counts.entry(name.to_owned()).or_default() += 1;
    }
    // The last ones are those that ended the run, or whose outcome is unknown.
    let failures: Vec<_> = calls.iter().filter(|call| !call.ok).collect();
    let latest = &failures[failures.len().saturating_sub(FEW)..];
    Some(Digest {
        failures: latest.iter().map(|&call| call.clone()).collect(),
        counts,
    })
}
