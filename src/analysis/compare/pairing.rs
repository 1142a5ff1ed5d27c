//! Decides which tensor of A belongs with which of B.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;

use foldhash::HashMap;
use regex::Regex;

use super::conventions::{EMBEDDINGS, HEADS, unwrapped};
use super::pair::{Pair, Side, Step};
use super::{Settings, converted};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::select::{self, Choice};
use crate::error::{Error, Result, failure};
use crate::{human, shape};

/// `REGEX=REPLACEMENT`, applied to the names of one side to find them on the other.
#[derive(Debug, Clone)]
pub struct Rename(Regex, String);

impl FromStr for Rename {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (pattern, replacement) =
            text.rsplit_once('=').ok_or_else(|| failure!("`{text}` is not REGEX=REPLACEMENT"))?;
        // `\1` is what sed and Python users type, and `$1_x` would otherwise name a group `1_x`.
        let numbered =
            Regex::new(r"[\\$](\d+)").map(|groups| groups.replace_all(replacement, "$${$1}").into_owned());
        Regex::new(pattern)
            .and_then(|pattern| Ok(Self(pattern, numbered?)))
            .map_err(|cause| failure!("{cause}"))
    }
}

impl std::fmt::Display for Rename {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}={}", self.0, self.1)
    }
}

/// The pairs so far, and the entries that are still without a partner.
pub(super) struct Matcher<'a> {
    pub sides: [&'a Checkpoint; 2],
    pub pairs: Vec<Pair>,
    pub caveats: Vec<String>,
    taken: [Vec<bool>; 2],
}

impl<'a> Matcher<'a> {
    /// The unpaired entries of one side, with their names.
    pub fn free(&self, which: usize) -> impl Iterator<Item = (usize, &'a str)> + use<'a, '_> {
        let side = self.sides[which];
        side.entries
            .iter()
            .enumerate()
            .filter(move |&(entry, _)| !self.taken[which][entry])
            .map(|(entry, found)| (entry, &*found.name))
    }

    pub fn add(&mut self, pair: Pair) {
        for (taken, side) in self.taken.iter_mut().zip(&pair.sides) {
            side.iter().flat_map(|side| &side.entries).for_each(|&entry| taken[entry] = true);
        }
        self.pairs.push(pair);
    }

    /// Pairs entries whose keys agree. Several with one key pair in order if `in_order`, and otherwise not
    /// at all.
    fn by_key(&mut self, in_order: bool, key: impl Fn(usize, &'a str) -> Option<Cow<'a, str>>) {
        let mut groups: HashMap<Cow<str>, [smallvec::SmallVec<[usize; 1]>; 2]> = HashMap::default();
        for which in 0..2 {
            for (entry, key) in self.free(which).filter_map(|(entry, name)| Some((entry, key(which, name)?)))
            {
                groups.entry(key).or_default()[which].push(entry);
            }
        }
        for [a, b] in groups.into_values().filter(|[a, b]| in_order || a.len() == 1 && b.len() == 1) {
            for (a, b) in a.into_iter().zip(b) {
                self.add(Pair::of(Side::of(self.sides[0], a), Side::of(self.sides[1], b)));
            }
        }
    }

    /// A head on one side only was tied to the embedding on the other.
    fn tied_heads(&mut self) {
        for which in 0..2 {
            let (own, other) = (self.sides[which], self.sides[1 - which]);
            let find = |names: &[&str]| {
                other.entries.iter().position(|entry| names.contains(&unwrapped(&entry.name)))
            };
            let head = self.free(which).find(|(_, name)| HEADS.contains(&unwrapped(name)));
            if let Some((head, _)) = head
                && let (None, Some(embedding)) = (find(HEADS), find(EMBEDDINGS))
                && self.taken[1 - which][embedding]
            {
                let head = Side::of(own, head).then(converted::vocabulary_step(
                    &own.entries[head],
                    other,
                    &other.entries[embedding],
                ));
                self.add(Pair::placing(which, head, Some(Side::of(other, embedding).then(Step::Tied))));
            }
        }
    }
}

/// The pairs in natural order, and what could not be done. A text dump is replaced by its best reading.
pub(super) fn pair(
    sides: &mut [Arc<Checkpoint>; 2],
    settings: &Settings,
) -> Result<(Vec<Pair>, Vec<String>)> {
    if let Some(which) = (0..2).rev().find(|&which| sides[which].format.is_dump()) {
        let pair = pair_dump(sides, which, &settings.patterns)?;
        let corner = sides.iter().find_map(|side| Some((side.corner_of.as_ref()?, &side.entries[0].shape)));
        let caveat = corner.map(|(whole, shown)| {
            format!(
                "the dump is capped, so only its corner of {} was compared, of {}",
                human::shape(shown),
                human::shape(whole)
            )
        });
        return Ok((vec![pair], caveat.into_iter().collect()));
    }
    let sides = [&*sides[0], &*sides[1]];
    let mut matcher = Matcher {
        sides,
        pairs: Vec::new(),
        caveats: Vec::new(),
        taken: sides.map(|side| vec![false; side.entries.len()]),
    };
    for renamed_side in (0..2).filter(|_| !settings.renames.is_empty()) {
        matcher.by_key(false, |which, name| {
            let renamed = settings
                .renames
                .iter()
                .fold(name.to_owned(), |name, Rename(pattern, to)| pattern.replace_all(&name, to).into());
            if which == renamed_side {
                (renamed != name).then_some(renamed.into())
            } else {
                Some(name.into())
            }
        });
    }
    matcher.by_key(true, |_, name| Some(name.into()));
    matcher.by_key(false, |_, name| Some(unwrapped(name).into()));
    converted::pair(&mut matcher);
    matcher.tied_heads();
    for (which, side) in sides.into_iter().enumerate() {
        let alone: Vec<Pair> =
            matcher.free(which).map(|(entry, _)| Pair::placing(which, Side::of(side, entry), None)).collect();
        matcher.pairs.extend(alone);
        matcher
            .caveats
            .extend(side.require_all_files(&settings.patterns).err().map(|cause| cause.to_string()));
    }
    let mut pairs = selected(matcher.pairs, sides, &settings.patterns)?;
    rayon::slice::ParallelSliceMut::par_sort_by(&mut pairs[..], |a, b| {
        human::natural_order(a.name(), b.name())
    });
    Ok((pairs, matcher.caveats))
}

/// The pairs in which a pattern matches either side.
fn selected(mut pairs: Vec<Pair>, sides: [&Checkpoint; 2], patterns: &[String]) -> Result<Vec<Pair>> {
    let choices = select::choices(sides, patterns)?;
    let choice = |pair: &Pair, which: usize| {
        pair.sides[which].iter().flat_map(|side| &side.entries).map(|&entry| choices[which][entry]).max()
    };
    pairs.retain(|pair| choice(pair, 0).max(choice(pair, 1)) == Some(Choice::Chosen));
    Ok(pairs)
}

/// Side `which` is one array; it pairs with the tensor that `patterns`, its own name or its size selects.
fn pair_dump(sides: &mut [Arc<Checkpoint>; 2], which: usize, patterns: &[String]) -> Result<Pair> {
    let other = &sides[1 - which];
    let wanted = shape::len(sides[which].corner_of.as_ref().unwrap_or(&sides[which].entries[0].shape));
    let of_that_size: Vec<usize> =
        (0..other.entries.len()).filter(|&entry| other.entries[entry].elements() == wanted).collect();
    let partner = match other.named(&sides[which].entries[0].name) {
        _ if other.format.is_dump() => 0,
        &[namesake] if patterns.is_empty() => namesake,
        [] if patterns.is_empty()
            && let Ok([only]) = <[usize; 1]>::try_from(of_that_size) =>
        {
            only
        }
        _ => other.select_one(patterns)?,
    };
    for (dump, like) in [(which, partner), (1 - which, 0)] {
        if let Some(again) = sides[dump].reread_like(&sides[1 - dump].entries[like])? {
            sides[dump] = again.into();
        }
    }
    let entries = if which == 0 { [0, partner] } else { [partner, 0] };
    let shapes = [0, 1].map(|side| &sides[side].entries[entries[side]].shape);
    let step = |own: usize| {
        let (shape, others) = (shapes[own], shapes[1 - own]);
        // Text has at most two dimensions, and a flat dump one.
        let is_flattened = shape::squeezed(shape).len() <= 1
            || shape.len() == 2 && shape::as_table(shape) == shape::as_table(others);
        match &sides[1 - own].corner_of {
            Some(whole)
                if shape::as_table(whole) == shape::as_table(shape) && sides[own].corner_of.is_none() =>
            {
                Some(Step::Corner(others.clone()))
            }
            _ if sides[own].format.is_dump()
                && is_flattened
                && shape::squeezed(shape).len() < shape::squeezed(others).len() =>
            {
                (shape::len(shape) == shape::len(others)).then(|| Step::Reshape(others.clone()))
            }
            _ => None,
        }
    };
    let [a, b] = [0, 1].map(|side| Side::of(&sides[side], entries[side]).then(step(side)));
    Ok(Pair::of(a, b))
}
