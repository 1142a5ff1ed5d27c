//! Notices tensors that have changed places in every layer, by the few words that mean the same in all models.
//!
//! Comparing layers cannot show that the gate and up projections were swapped in all of them, but their names can.

use foldhash::HashMap;

use super::pool::{LineLink, Pool, PooledTensor};
use crate::analysis::compare::out_of_place;

/// The spellings of each part that a name may say it is.
const PARTS: [&[&str]; 6] =
    [&["q", "wq", "query"], &["k", "wk", "key"], &["v", "wv", "value"], &["gate"], &["up"], &["down"]];
const EMBEDDING: usize = PARTS.len();
const HEAD: usize = PARTS.len() + 1;

/// Returns the part that the member's name mentions and its other words, unless it mentions none or several.
fn part<'a>(member: &PooledTensor<'a>) -> Option<(usize, Vec<&'a str>)> {
    if member.facts.is_embedding() {
        return Some((EMBEDDING, Vec::new()));
    }
    if member.facts.is_head() {
        return Some((HEAD, Vec::new()));
    }
    let mut said = Vec::new();
    let mut rest = Vec::new();
    for word in member.entry.name.split(|c: char| !c.is_alphanumeric()) {
        match PARTS.iter().position(|spellings| spellings.iter().any(|own| own.eq_ignore_ascii_case(word))) {
            Some(part) => said.push(part),
            None => rest.push(word),
        }
    }
    if let [only] = said[..] { Some((only, rest)) } else { None }
}

/// Where links swap parts within a layer, such as Q and K, pairs each with its own part again and notes the swap.
pub(super) fn uncross(pool: &Pool, links: &mut [LineLink]) {
    let mut crossed: HashMap<Vec<&str>, Vec<(usize, [usize; 2])>> = HashMap::default();
    for (at, link) in links.iter().enumerate() {
        if let [Some((from, rest)), Some((to, _))] = pool.ends(link.members).map(part)
            && from != to
        {
            crossed.entry(rest).or_default().push((at, [from, to]));
        }
    }
    for group in crossed.into_values() {
        let found: Vec<LineLink> = group.iter().map(|&(at, _)| links[at].clone()).collect();
        for &(at, [from, _]) in &group {
            let Some(place) = group.iter().position(|&(_, [_, to])| to == from) else { continue };
            let link = &mut links[at];
            let rightful = &found[place];
            let shapes = |link: &LineLink| pool.ends(link.members).map(|end| end.tensor.shape().to_vec());
            if shapes(link) == shapes(rightful) {
                link.members[1] = rightful.members[1];
                link.layout = rightful.layout.clone();
                link.note = Some(out_of_place(&pool.members[0][rightful.members[0]].entry.name));
            } else {
                link.refuse("out of place: its name in B is that of another part");
            }
        }
    }
}
