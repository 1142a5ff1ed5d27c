//! Names such as `model-00001-of-00004.safetensors`.

use crate::limits;

/// The files that a shard's name says it belongs with.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ShardSet<'a> {
    stem: &'a str,
    /// From `-of-` to the end.
    tail: &'a str,
    total: u64,
}

impl<'a> ShardSet<'a> {
    /// Parses a shard's name into its set and the digits that number this shard.
    pub fn of(name: &'a str) -> Option<(Self, &'a str)> {
        let (head, tail) = name.split_at(name.rfind("-of-")?);
        let stem = head.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &head[stem.len()..];
        let number: u64 = digits.parse().ok()?;
        let total: u64 = tail["-of-".len()..].split('.').next()?.parse().ok()?;
        (number <= total && total <= limits::SHARDS).then_some((Self { stem, tail, total }, digits))
    }

    /// Returns the names of all shards, whether or not they are among `present`.
    pub fn members<'b>(&self, present: impl Iterator<Item = &'b str>) -> Vec<String> {
        let own = present.filter_map(ShardSet::of).filter(|(set, _)| set == self);
        let digits: Vec<&str> = own.map(|(_, digits)| digits).collect();
        let width = digits.iter().map(|digits| digits.len()).min().unwrap_or(5);
        let has = |number: u64| digits.iter().any(|digits| digits.parse() == Ok(number));
        // Some count from 0, and then "of" is either the last number or the count.
        let first = if has(0) { 0 } else { 1 };
        let numbers = if has(0) && !has(self.total) { first..self.total } else { first..self.total + 1 };
        numbers.map(|number| format!("{}{number:0width$}{}", self.stem, self.tail)).collect()
    }
}

/// Returns the part of a shard's name before its number, such as `model-`.
pub fn shard_stem(name: &str) -> Option<&str> {
    ShardSet::of(name).map(|(set, _)| set.stem)
}
