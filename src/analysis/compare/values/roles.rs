//! Which tensors do the same job in different layers, as far as names in any style tell.

use foldhash::HashMap;

use crate::format::Entry;

#[derive(Debug, Clone, Copy)]
pub(super) struct NameRole {
    /// An identifier shared by names that differ only in their layer number.
    pub id: usize,
    pub layer: Option<u64>,
    /// Whether no other role is numbered along with it, as in `t0`, `t1` and so on.
    pub is_alone: bool,
}

impl NameRole {
    /// Returns whether the names leave it possible that both are in one layer.
    pub fn may_be_beside(self, other: Self) -> bool {
        self.layer == other.layer || self.is_alone || other.is_alone
    }
}

/// Returns each number that ends a word of `name`, with what comes before and after it.
pub(super) fn numbers(name: &str) -> impl Iterator<Item = (&str, u64, &str)> {
    let mut end = 0;
    name.split_inclusive(|c: char| !c.is_alphanumeric()).filter_map(move |piece| {
        let start = end;
        end += piece.len();
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        let letters = word.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        Some((&name[..start + letters], word[letters..].parse().ok()?, &name[start + word.len()..]))
    })
}

/// Returns the role of each entry. A name's layer is its first number that varies among the names with the same
/// prefix.
pub(super) fn roles(entries: &[Entry]) -> Vec<NameRole> {
    let mut varies: HashMap<&str, (u64, bool)> = HashMap::default();
    for (before, number, _) in entries.iter().flat_map(|entry| numbers(&entry.name)) {
        let (first, has_others) = varies.entry(before).or_insert((number, false));
        *has_others |= number != *first;
    }
    let mut ids: HashMap<(&str, Option<&str>), usize> = HashMap::default();
    let mut roles_in_stack: HashMap<&str, usize> = HashMap::default();
    let mut found = Vec::with_capacity(entries.len());
    for entry in entries {
        let layer = numbers(&entry.name).find(|(before, ..)| varies[before].1);
        let key = layer.map_or((&*entry.name, None), |(before, _, after)| (before, Some(after)));
        let next = ids.len();
        let id = *ids.entry(key).or_insert(next);
        if id == next {
            *roles_in_stack.entry(key.0).or_default() += 1;
        }
        found.push((id, layer.map(|(_, number, _)| number), key.0));
    }
    found
        .into_iter()
        .map(|(id, layer, stack)| NameRole { id, layer, is_alone: roles_in_stack[stack] == 1 })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_found_in_any_style_of_name() {
        let found = |name| numbers(name).map(|(_, number, _)| number).collect::<Vec<_>>();
        assert_eq!(found("h/17/n1"), [17, 1]);
        assert_eq!(found("layers_3.conv1d.weight"), [3]);
        assert_eq!(numbers("é.block12·w").next(), Some(("é.block", 12, "·w")));
    }
}
