//! Turns names in natural order into the rows of a tree, each level in the order of execution or of size.
//! Folded groups cost one pass and no rows.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;

use crate::adapter;
use crate::display::human;
use crate::format::Entry;

/// Deeper groups are shown as the rest of the name.
const DEEPEST: u8 = 12;
/// The fewest tensors that form a group. A module's weight and bias alone are not worth one.
const LEAST_GROUP: usize = 3;
/// With this few tensors, everything is unfolded.
const FEW: usize = 30;

#[derive(Debug, Clone, PartialEq)]
pub struct TreeRow {
    /// The row's tensors, as a range of indices into the list's order.
    pub places: Range<usize>,
    /// The bytes of the name that the row shows. For a group, `name[..label.end]` is its prefix.
    pub label: Range<usize>,
    pub depth: u8,
    /// Whether the group is unfolded, or `None` for a tensor.
    pub is_open: Option<bool>,
    pub bytes: u64,
}

#[derive(Clone, Default)]
pub struct Folding {
    /// Whether all groups are unfolded or all folded. With `None`, only the first of the numbered groups is unfolded.
    pub all_open: Option<bool>,
    /// The groups that the user has unfolded (true) or folded (false), by prefix.
    pub chosen: HashMap<String, bool>,
}

pub struct Tree<'a> {
    pub entries: &'a [Entry],
    pub order: &'a [usize],
    /// The place of each entry in the order of execution.
    pub ranks: &'a [usize],
    pub folding: &'a Folding,
    pub is_by_size: bool,
    pub is_reversed: bool,
}

fn is_separator(byte: u8) -> bool {
    byte == b'.' || byte == b'/'
}

impl Tree<'_> {
    fn name(&self, place: usize) -> &str {
        &self.entries[self.order[place]].name
    }

    pub fn leaf(&self, place: usize, from: usize, depth: u8) -> TreeRow {
        let entry = &self.entries[self.order[place]];
        TreeRow {
            places: place..place + 1,
            label: from..entry.name.len(),
            depth,
            is_open: None,
            bytes: entry.bytes,
        }
    }

    pub fn rows(&self) -> Vec<TreeRow> {
        let mut rows = Vec::new();
        self.add_children(0..self.order.len(), 0, 0, &mut rows);
        rows
    }

    fn add_children(&self, places: Range<usize>, from: usize, depth: u8, rows: &mut Vec<TreeRow>) {
        let mut children = self.children(places, from, depth);
        children.sort_by_cached_key(|child| self.first_rank(child));
        match (self.is_by_size, self.is_reversed) {
            (true, true) => children.sort_by_key(|child| Reverse(child.bytes)),
            (true, false) => children.sort_by_key(|child| child.bytes),
            (false, true) => children.reverse(),
            (false, false) => {}
        }
        let mut has_met_number = false;
        for mut child in children {
            if child.is_open.is_none() {
                rows.push(child);
                continue;
            }
            let prefix = &self.name(child.places.start)[..child.label.end];
            let is_numbered = prefix.as_bytes().get(from).is_some_and(u8::is_ascii_digit);
            // One open layer shows what all of them hold.
            let is_open_unasked = !is_numbered || !has_met_number || self.order.len() <= FEW;
            has_met_number |= is_numbered;
            let asked = self.folding.chosen.get(prefix).copied().or(self.folding.all_open);
            let is_open = asked.unwrap_or(is_open_unasked);
            child.is_open = Some(is_open);
            rows.push(child.clone());
            if is_open {
                self.add_children(child.places, child.label.end + 1, depth + 1, rows);
            }
        }
    }

    fn children(&self, mut places: Range<usize>, from: usize, depth: u8) -> Vec<TreeRow> {
        let mut children = Vec::new();
        while !places.is_empty() {
            let group = self.group_at(places.clone(), from, depth);
            let child = group.unwrap_or_else(|| self.leaf(places.start, from, depth));
            places.start = child.places.end;
            children.push(child);
        }
        children
    }

    /// Returns the earliest position in the order of execution among the tensors of `row`.
    fn first_rank(&self, row: &TreeRow) -> Option<usize> {
        self.order[row.places.clone()].iter().map(|&entry| self.ranks[entry]).min()
    }

    /// Returns the group at the start of `places`, if there is one. A chain of only children is joined into one label.
    fn group_at(&self, places: Range<usize>, from: usize, depth: u8) -> Option<TreeRow> {
        if depth >= DEEPEST {
            return None;
        }
        let first = self.name(places.start);
        // The same bytes, with the separators that kohya writes as underscores made plain.
        let separated = adapter::tree_name(first);
        let (first, separated) = (first.as_bytes(), separated.as_bytes());
        let least = from + separated[from..].iter().position(|&byte| is_separator(byte))? + 1;
        let mut common = first.len();
        let mut bytes = 0u64;
        let mut end = places.start;
        for entry in self.order[places.clone()].iter().map(|&index| &self.entries[index]) {
            let shared = from + human::common_start(&first[from..common], &entry.name.as_bytes()[from..]);
            if shared < least {
                break;
            }
            common = shared;
            bytes = bytes.saturating_add(entry.bytes);
            end += 1;
        }
        let label = from..separated[..common].iter().rposition(|&byte| is_separator(byte))?;
        let is_worth_it = end - places.start >= LEAST_GROUP;
        is_worth_it.then_some(TreeRow {
            places: places.start..end,
            label,
            depth,
            is_open: Some(false),
            bytes,
        })
    }
}
