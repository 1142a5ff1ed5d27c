//! Pairs tensors by their values, where names do not.
//!
//! The model is that a tensor of B is a list of lines from tensors of A, perhaps passed through one formula. Sketches
//! propose such links, samples confirm them, and the links of other layers can overrule them. Nothing here decides
//! that two tensors are the same: the comparison reads every value of each link afterwards.

mod fit;
mod guesses;
mod order;
mod parts;
mod pool;
mod probes;
mod roles;
mod sample;
mod siblings;
mod sketch;
mod words;

use foldhash::HashSet;

use self::fit::Confidence;
use self::guesses::Guess;
use self::pool::{AcceptedLinks, LineLink, Pool};
use super::SUSPICIOUS;
use super::pair::{Pair, PairedBy, Side, SideTransform, ValueMatch};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::description::Description;
use crate::error::Result;
use crate::tensor::Tensor;

/// How many lines of each tensor are searched for in each round: a few at first, and more for the tensors that
/// remain.
const PROBES: [u64; 2] = [4, 24];
/// The largest residual of a loose match, which must also be within one layer. The norm weights of neighbouring
/// layers can resemble each other.
const LOOSE_VECTOR: f64 = 0.3;

/// The result of a search by values.
pub(super) struct SearchResult {
    /// A pair for each link, and a one-sided pair for each part of a tensor that no link accounts for.
    pub pairs: Vec<Pair>,
    /// The same-name pairs that stay as they were, each as its index in the caller's list and an optional note.
    pub restored: Vec<(usize, Option<String>)>,
    /// Whether a sample had nothing in common, so that the rest was not searched.
    pub was_given_up: bool,
}

/// Searches for links among the entries that are `open`. `same_name_pairs` share a name but not a layout. Such a pair
/// is split only if the search accounts for all of both tensors.
pub(super) fn search(
    sides: [&Checkpoint; 2],
    open: &[Vec<bool>; 2],
    same_name_pairs: &[[usize; 2]],
    control: &Control,
) -> Result<SearchResult> {
    if !sample::may_be_related(sides, open, control)? {
        let restored = (0..same_name_pairs.len()).map(|place| (place, None)).collect();
        return Ok(SearchResult { pairs: Vec::new(), restored, was_given_up: true });
    }
    let pool = Pool::new(sides, open, control);
    let mut links = find_links(&pool)?;
    words::uncross(&pool, &mut links);
    let mut accepted = siblings::reconcile(&pool, links);
    add_copies(&pool, &mut accepted, sides)?;
    let (accepted, restored) = restore_same_name_pairs(&pool, accepted, same_name_pairs);

    let mut pairs: Vec<Pair> = accepted.links.iter().map(|link| pair_of(&pool, sides, link)).collect();
    for (which, members) in pool.members.iter().enumerate() {
        for (at, member) in members.iter().enumerate() {
            if let Some(rest) = accepted.rest(which, at) {
                let note = format!("nothing accounts for its {}", rest.words(member.tensor.shape()));
                let part = Side::of(sides[which], member.index).then(SideTransform::Part(rest));
                pairs.push(Pair { note: Some(note), ..Pair::alone(which, part) });
            }
        }
    }
    Ok(SearchResult { pairs, restored, was_given_up: false })
}

/// Returns whether samples of two tensors of one shape differ by more than training or rounding could explain.
pub(super) fn look_unrelated(a: &Tensor, b: &Tensor) -> Result<bool> {
    let a = sketch::sample(a, 8, 32)?;
    let b = sketch::sample(b, 8, 32)?;
    let error: f64 = a.iter().zip(&b).map(|(a, b)| f64::from(a - b).powi(2)).sum();
    Ok(error > SUSPICIOUS.powi(2) * a.iter().map(|&a| f64::from(a).powi(2)).sum::<f64>())
}

/// Finds links, starting with the surest and cheapest evidence and ending with the weakest.
fn find_links(pool: &Pool) -> Result<Vec<LineLink>> {
    let mut accepted = AcceptedLinks::new(pool);
    let is_certain = |link: &LineLink| link.strength == Confidence::Certain;
    let whole = [Guess::Plain, Guess::Transposed];
    try_guesses(pool, &mut accepted, &whole, is_certain)?;
    for probes in PROBES {
        let candidates = probes::candidates(pool, &accepted, probes)?;
        parts::follow(pool, &mut accepted, &candidates)?;
        if accepted.links.is_empty() {
            break;
        }
    }
    let likely = Guess::for_what_is_left(pool, &accepted);
    try_guesses(pool, &mut accepted, &likely, is_certain)?;

    // Any two models have zeros in common, so those pair only between models that share more.
    if are_related(pool, &accepted) {
        let is_plausible = |link: &LineLink| {
            let [a, b] = pool.ends(link.members);
            link.strength != Confidence::Loose
                || link.residual <= LOOSE_VECTOR && a.role.may_be_beside(b.role)
        };
        try_guesses(pool, &mut accepted, &whole, is_plausible)?;
        try_guesses(pool, &mut accepted, &likely, is_plausible)?;
    }
    Ok(accepted.links)
}

fn try_guesses(
    pool: &Pool,
    accepted: &mut AcceptedLinks,
    guesses: &[Guess],
    accepts: impl Fn(&LineLink) -> bool,
) -> Result<()> {
    for guess in guesses {
        // A tensor may have lost its partner to an identical tensor, and gets another in the next round.
        loop {
            let mut links = guesses::links(pool, &accepted.unfinished(), guess)?;
            links.retain(&accepts);
            let offered = links.len();
            let before = accepted.links.len();
            accepted.claim_best(pool, links);
            let claimed = accepted.links.len() - before;
            if claimed == 0 || claimed == offered {
                break;
            }
        }
    }
    Ok(())
}

/// Returns whether the links cover most values of one side.
fn are_related(pool: &Pool, accepted: &AcceptedLinks) -> bool {
    let linked: f64 = accepted.links.iter().map(|link| link.layout.0[0].elements() as f64).sum();
    pool.members.iter().any(|side| 2.0 * linked > side.iter().map(|member| member.tensor.len() as f64).sum())
}

/// Links the extra copies of tied tensors, which one side may store twice and the other once.
fn add_copies(pool: &Pool, accepted: &mut AcceptedLinks, sides: [&Checkpoint; 2]) -> Result<()> {
    /// More copies of one tensor than any model has.
    const MOST_COPIES: usize = 4;
    for side in 0..2 {
        let all = |side: usize| 0..pool.members[side].len();
        let needs_own_head = Description::of(sides[1 - side]).needs_own_head(sides[1 - side]);
        let may_be_copy = |accepted: &AcceptedLinks, at: usize| {
            accepted.is_untouched(side, at) && !(needs_own_head && pool.members[side][at].facts.is_head())
        };
        for guess in [Guess::Plain, Guess::Transposed] {
            for _ in 0..MOST_COPIES {
                let mut among = [
                    all(side).filter(|&at| may_be_copy(accepted, at)).collect(),
                    all(1 - side).filter(|&at| accepted.is_finished(1 - side, at)).collect(),
                ];
                among.rotate_left(side);
                let before = accepted.links.len();
                for link in guesses::links(pool, &among, &guess)? {
                    // A layer that repeats another is a fault.
                    let is_outside_layers =
                        pool.ends(link.members).iter().any(|end| end.role.layer.is_none());
                    if link.strength == Confidence::Certain
                        && is_outside_layers
                        && may_be_copy(accepted, link.members[side])
                    {
                        accepted.record(link);
                    }
                }
                if accepted.links.len() == before {
                    break;
                }
            }
        }
    }
    Ok(())
}

type Restored = Vec<(usize, Option<String>)>;

/// Drops the links of same-name pairs that the search did not fully account for, or found faulty. Returns the
/// remaining links and the pairs to restore.
fn restore_same_name_pairs(
    pool: &Pool,
    accepted: AcceptedLinks,
    same_name_pairs: &[[usize; 2]],
) -> (AcceptedLinks, Restored) {
    if same_name_pairs.is_empty() {
        return (accepted, Vec::new());
    }
    let mut links_of = [foldhash::HashMap::<usize, Vec<&LineLink>>::default(), Default::default()];
    for link in &accepted.links {
        for (side, member) in pool.ends(link.members).into_iter().enumerate() {
            links_of[side].entry(member.index).or_default().push(link);
        }
    }
    let mut restored = Vec::new();
    let mut withdrawn = [HashSet::default(), HashSet::default()];
    for (place, entries) in same_name_pairs.iter().enumerate() {
        let links = [0, 1].map(|side| links_of[side].get(&entries[side]).map_or(&[][..], Vec::as_slice));
        let is_accounted_for = (0..2).all(|side| {
            let is_sound = |link: &&LineLink| {
                let [a, b] = pool.ends(link.members).map(|member| member.tensor.shape());
                // A tensor may leave its same-name partner for another only if its shape changes.
                let is_own = pool.ends(link.members).map(|member| member.index) == *entries;
                !link.is_refused && (is_own || a != b) && accepted.is_finished(side, link.members[side])
            };
            !links[side].is_empty() && links[side].iter().all(is_sound)
        });
        if !is_accounted_for {
            let refused = links[0].iter().find(|link| link.is_refused);
            restored.push((place, refused.and_then(|link| link.note.clone())));
            withdrawn[0].insert(entries[0]);
            withdrawn[1].insert(entries[1]);
        }
    }
    let mut kept = AcceptedLinks::new(pool);
    for link in accepted.links {
        if (0..2).all(|side| !withdrawn[side].contains(&pool.ends(link.members)[side].index)) {
            kept.record(link);
        }
    }
    (kept, restored)
}

fn pair_of(pool: &Pool, sides: [&Checkpoint; 2], link: &LineLink) -> Pair {
    let ends = pool.ends(link.members);
    let frame = pool.frame(link.members, &link.layout);
    let [a, b] = [0, 1].map(|which| {
        let lines = &link.layout.0[which];
        let mut side = Side::of(sides[which], ends[which].index);
        if !frame.leaves_alone(lines, ends[which].tensor.shape()) {
            side = side.then(SideTransform::Lines(Box::new((lines.clone(), frame.clone()))));
        }
        let equation = link.equation.filter(|equation| equation.from == which);
        side.then(equation.map(|equation| SideTransform::Formula(equation.formula)))
    });
    let found = ValueMatch {
        words: link.words(ends.map(|member| member.tensor.shape())),
        is_refused: link.is_refused,
    };
    Pair { found: Some(found), note: link.note.clone(), ..Pair::of(a, b, PairedBy::Values) }
}
