//! The parts of a model as a tree in the order of execution. Numbered parts that are alike, such as layers, are one
//! part with repeats.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::tensors::{PartKind, Size, Tensors};
use crate::adapter;
use crate::display::human;

/// The depth limit of the tree. Anything deeper in a name belongs to one leaf.
const DEEPEST: usize = 16;
/// If layers have more distinct shapes than this, as when each has its own width, they are grouped by name alone.
const MOST_KINDS: usize = 6;

pub struct Part {
    /// An identifier that is unique within one tree.
    pub id: usize,
    /// The start of its tensors' names, with `*` for the number of a repeat.
    pub name: String,
    /// What its name adds to that of the part above it.
    pub label: String,
    pub repeats: u64,
    /// A few words on its shape, such as `32 heads of 128`.
    pub note: String,
    /// Its tensors, in all repeats.
    pub entries: Vec<usize>,
    pub parts: Vec<Part>,
    /// The total size of all repeats, indexed by [`PartKind`].
    sizes: [Size; PartKind::ALL.len()],
}

impl Size {
    /// Returns the total size of `parts`.
    pub fn of(parts: &[Part]) -> Self {
        parts.iter().map(Part::size).fold(Self::default(), Self::plus)
    }
}

impl Part {
    pub fn size(&self) -> Size {
        self.sizes.into_iter().fold(Size::default(), Size::plus)
    }

    /// Returns the suffix of its label, such as ` × 48`, or an empty string if it is not repeated.
    pub fn repeats_text(&self) -> String {
        if self.repeats > 1 { format!(" × {}", self.repeats) } else { String::new() }
    }

    pub fn size_of(&self, kind: PartKind) -> Size {
        self.sizes[kind as usize]
    }
}

/// A tensor, and the rest of its name below the part at hand.
#[derive(Clone, Copy)]
struct PartMember<'a> {
    entry: usize,
    rest: &'a str,
}

/// Members whose names go on with the same word.
struct Branch<'a> {
    word: &'a str,
    members: Vec<PartMember<'a>>,
}

struct Builder<'a> {
    tensors: &'a Tensors<'a>,
    made: usize,
}

/// Returns the parts that `entries` make up. The first `skipped` bytes of their names are left out of the labels.
pub(super) fn parts_of(tensors: &Tensors, entries: &[usize], skipped: usize) -> Vec<Part> {
    let entries = tensors.in_order(entries);
    let names: Vec<Cow<str>> = entries.iter().map(|&entry| adapter::tree_name(tensors.name(entry))).collect();
    let members = entries
        .iter()
        .zip(&names)
        .map(|(&entry, name)| PartMember { entry, rest: name.get(skipped..).unwrap_or("") });
    let prefix = names.first().and_then(|name| name.get(..skipped.saturating_sub(1))).unwrap_or("");
    let mut parts = Builder { tensors, made: 0 }.parts(members.collect(), prefix, 0);
    while let Some(place) = parts.iter().position(|part| is_wrapper(part, entries.len())) {
        let inner = std::mem::take(&mut parts[place].parts);
        parts.splice(place..=place, inner);
    }
    parts
}

/// Returns whether `part` holds nearly all of `count` tensors, as `model` does beside `lm_head`. Naming it says
/// nothing.
fn is_wrapper(part: &Part, count: usize) -> bool {
    let has_own_layers = part.parts.iter().any(|inner| inner.repeats > 1 && is_number_list(&inner.label));
    let is_single_group = !part.parts.is_empty() && part.repeats == 1;
    let is_numbered = part.label.ends_with(char::is_numeric);
    let holds_nearly_all = part.entries.len() * 10 > count * 9;
    is_single_group && holds_nearly_all && !has_own_layers && !is_numbered
}

/// Returns whether `label` is nothing but the numbers of some layers, such as `3` or `0–2,4`.
fn is_number_list(label: &str) -> bool {
    label.chars().all(|c| c.is_ascii_digit() || "–,…".contains(c))
}

fn number(word: &str) -> Option<u64> {
    word.bytes().all(|byte| byte.is_ascii_digit()).then(|| word.parse().ok())?
}

fn joined(start: &str, word: &str) -> String {
    if start.is_empty() || word.is_empty() { format!("{start}{word}") } else { format!("{start}.{word}") }
}

/// Groups `members` by the next word of their names, in order of first appearance.
fn branches<'a>(members: &[PartMember<'a>]) -> Vec<Branch<'a>> {
    let mut branches: Vec<Branch> = Vec::new();
    let mut places: HashMap<&str, usize> = HashMap::default();
    for member in members {
        let (word, rest) = member.rest.split_once(['.', '/']).unwrap_or((member.rest, ""));
        let place = *places.entry(word).or_insert(branches.len());
        if place == branches.len() {
            branches.push(Branch { word, members: Vec::new() });
        }
        branches[place].members.push(PartMember { rest, ..*member });
    }
    branches
}

/// Returns whether `members` are the tensors of one module, such as a weight and its bias.
fn is_module(members: &[PartMember]) -> bool {
    let are_last_words = members.iter().all(|member| !member.rest.contains(['.', '/']));
    members.iter().all(|member| member.rest.is_empty())
        || are_last_words && members.iter().any(|member| member.rest == "weight")
}

impl Builder<'_> {
    /// Returns the parts right below the part called `name`.
    fn parts(&mut self, members: Vec<PartMember>, name: &str, depth: usize) -> Vec<Part> {
        let mut parts = Vec::new();
        for (numbers, Branch { word, members }) in self.with_repeats_merged(branches(&members)) {
            let part = match numbers.len() {
                0 | 1 => self.part(members, joined(name, word), word.into(), 1, depth),
                count => self.part(members, joined(name, "*"), number_list(&numbers), count as u64, depth),
            };
            parts.extend(part);
        }
        parts
    }

    /// Builds the part for `members`. If it would only add a word before its children, returns the children instead,
    /// with that word in their labels.
    fn part(
        &mut self,
        members: Vec<PartMember>,
        name: String,
        label: String,
        repeats: u64,
        depth: usize,
    ) -> Vec<Part> {
        let entries: Vec<usize> = members.iter().map(|member| member.entry).collect();
        let is_leaf = depth >= DEEPEST || is_module(&members);
        let mut parts = if is_leaf { Vec::new() } else { self.parts(members, &name, depth + 1) };
        let is_list = !parts.is_empty() && parts.iter().all(|part| is_number_list(&part.label));
        // A stage, such as `layer2` among `layer1` to `layer4`, should be laid out like the other stages.
        let is_stage = label.ends_with(char::is_numeric);
        match &mut parts[..] {
            [only] if repeats == 1 => {
                let is_all_repeats = is_list && only.repeats > 1;
                only.label = if is_all_repeats { label } else { joined(&label, &only.label) };
                parts
            }
            // Layers of a few kinds stand side by side, as `layers 0–2` and `layers 3–60`.
            kinds if repeats == 1 && is_list && !is_stage && kinds.iter().any(|kind| kind.repeats > 1) => {
                for kind in kinds {
                    kind.label = format!("{label}{}{}", if kind.repeats > 1 { ' ' } else { '.' }, kind.label);
                }
                parts
            }
            _ => {
                let parts = if repeats > 1 || is_number_list(&label) {
                    self.grouped_by_kind(parts, &name)
                } else {
                    parts
                };
                vec![self.new_part(name, label, repeats, entries, parts)]
            }
        }
    }

    fn new_part(
        &mut self,
        name: String,
        label: String,
        repeats: u64,
        entries: Vec<usize>,
        parts: Vec<Part>,
    ) -> Part {
        let mut sizes = [Size::default(); PartKind::ALL.len()];
        for &entry in &entries {
            let size = &mut sizes[self.tensors.kind(entry) as usize];
            *size = size.plus(self.tensors.size(entry));
        }
        self.made += 1;
        let note = self.tensors.note(&entries, parts.is_empty());
        Part { id: self.made, name, label, repeats, note, entries, parts, sizes }
    }

    /// Groups the leaves of one kind into a part, for a layer that lists its matrices side by side as a GGUF does.
    fn grouped_by_kind(&mut self, parts: Vec<Part>, name: &str) -> Vec<Part> {
        let tensors = self.tensors;
        let kind_of = |part: &Part| {
            let kind = tensors.kind(part.entries[0]);
            Some(kind).filter(|kind| part.parts.is_empty() && kind.is_block())
        };
        let kinds: Vec<Option<PartKind>> = parts.iter().map(kind_of).collect();
        if kinds.iter().all(|kind| *kind == kinds[0]) {
            return parts;
        }
        let mut groups: Vec<(Option<PartKind>, Vec<Part>)> = Vec::new();
        for (part, kind) in parts.into_iter().zip(kinds) {
            match kind.and_then(|_| groups.iter_mut().find(|group| group.0 == kind)) {
                Some(group) => group.1.push(part),
                None => groups.push((kind, vec![part])),
            }
        }
        let mut grouped = Vec::new();
        for (kind, parts) in groups {
            match kind.filter(|_| parts.len() > 1) {
                Some(kind) => {
                    let entries = parts.iter().flat_map(|part| part.entries.iter().copied()).collect();
                    grouped.push(self.new_part(
                        format!("{name} {}", kind.name()),
                        kind.name().into(),
                        1,
                        entries,
                        parts,
                    ));
                }
                None => grouped.extend(parts),
            }
        }
        grouped
    }

    /// Merges numbered branches that are alike. Returns each branch with the numbers that it stands for.
    fn with_repeats_merged<'a>(&self, branches: Vec<Branch<'a>>) -> Vec<(Vec<u64>, Branch<'a>)> {
        let signatures = |with_shapes: bool| -> Vec<Option<u64>> {
            let signature =
                |branch: &Branch| number(branch.word).map(|_| self.signature(branch, with_shapes));
            branches.iter().map(signature).collect()
        };
        let mut keys = signatures(true);
        if keys.iter().flatten().collect::<foldhash::HashSet<_>>().len() > MOST_KINDS {
            keys = signatures(false);
        }
        let mut merged: Vec<(Vec<u64>, Branch)> = Vec::new();
        let mut places: HashMap<u64, usize> = HashMap::default();
        for (branch, key) in branches.into_iter().zip(keys) {
            let numbers = Vec::from_iter(number(branch.word));
            let place = key.map_or(merged.len(), |key| *places.entry(key).or_insert(merged.len()));
            match merged.get_mut(place) {
                Some((known, first)) => {
                    known.extend(numbers);
                    first.members.extend(branch.members);
                }
                None => merged.push((numbers, branch)),
            }
        }
        merged
    }

    /// Returns a hash that is equal for branches with the same names (and optionally shapes) below them, in any
    /// order.
    fn signature(&self, branch: &Branch, with_shapes: bool) -> u64 {
        let of_member = |member: &PartMember| {
            FixedState::default()
                .hash_one((member.rest, with_shapes.then(|| self.tensors.shape(member.entry))))
        };
        branch.members.iter().map(of_member).fold(0, u64::wrapping_add)
    }
}

/// Formats numbers as runs, such as `3–60`, or `0–2,4–6,8–10,…` if there are many.
fn number_list(numbers: &[u64]) -> String {
    const MOST_RUNS: usize = 3;
    let mut numbers = numbers.to_vec();
    numbers.sort_unstable();
    let runs: Vec<&[u64]> = numbers.chunk_by(|a, b| b - a == 1).collect();
    let text = |run: &&[u64]| match run {
        [first, .., last] => format!("{first}–{last}"),
        _ => human::joined(*run, ""),
    };
    let more = if runs.len() > MOST_RUNS { ",…" } else { "" };
    human::joined(runs.iter().take(MOST_RUNS).map(text), ",") + more
}

/// Returns the visible rows of the tree from the top down, each with its depth. The children of closed parts are
/// skipped.
pub fn unfolded(parts: &[Part], is_open: impl Fn(&Part) -> bool) -> Vec<(&Part, usize)> {
    let mut rows = Vec::new();
    let mut waiting: Vec<(&Part, usize)> = parts.iter().rev().map(|part| (part, 0)).collect();
    while let Some((part, depth)) = waiting.pop() {
        if is_open(part) {
            waiting.extend(part.parts.iter().rev().map(|inner| (inner, depth + 1)));
        }
        rows.push((part, depth));
    }
    rows
}

/// Returns the ids of the parts to unfold so that the tree takes at most `rows` rows: level by level, the largest
/// first.
pub fn outline(parts: &[Part], rows: usize) -> Vec<usize> {
    let mut open = Vec::new();
    /// A part with less of the bytes than one in this many stays folded.
    const SMALLEST_SHARE: u64 = 100;
    let least = if rows == usize::MAX { 0 } else { Size::of(parts).bytes / SMALLEST_SHARE };
    let mut used = parts.len();
    let mut level: Vec<&Part> = parts.iter().collect();
    while !level.is_empty() {
        level.sort_by_key(|part| std::cmp::Reverse(part.size().bytes));
        let mut next = Vec::new();
        for part in level.into_iter().filter(|part| !part.parts.is_empty() && part.size().bytes >= least) {
            if used + part.parts.len() <= rows {
                used += part.parts.len();
                open.push(part.id);
                next.extend(&part.parts);
            }
        }
        level = next;
    }
    open
}
