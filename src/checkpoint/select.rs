//! Chooses tensors by name or glob.

use globset::GlobBuilder;

use super::Checkpoint;
use crate::error::{Result, bail};
use crate::human;

impl Checkpoint {
    /// The entries that any of `patterns` matches, in natural order; all of them for no pattern.
    pub fn select(&self, patterns: &[String]) -> Result<Vec<usize>> {
        let mut chosen = vec![patterns.is_empty(); self.entries.len()];
        for pattern in patterns {
            let matches = self.matching(pattern);
            if matches.is_empty() {
                bail!("{}", self.no_match(pattern));
            }
            matches.into_iter().for_each(|index| chosen[index] = true);
        }
        Ok(self.by_name().iter().copied().filter(|&index| chosen[index]).collect())
    }

    /// The one entry that `patterns` match.
    pub fn select_one(&self, patterns: &[String]) -> Result<usize> {
        match self.select(patterns)?[..] {
            [only] => Ok(only),
            ref all => {
                let names = human::some_of(all.iter().map(|&index| &self.entries[index].name), 3);
                bail!("{}: choose one tensor with -t, not {} ({names})", self.address.display(), all.len())
            }
        }
    }

    /// The entries with exactly this name or, if there are none, those that it matches as a glob.
    pub fn matching(&self, pattern: &str) -> Vec<usize> {
        let exact = self.named(pattern);
        if !exact.is_empty() {
            return exact.into();
        }
        let Ok(glob) = GlobBuilder::new(pattern).backslash_escape(true).build() else { return Vec::new() };
        let glob = glob.compile_matcher();
        self.by_name().iter().copied().filter(|&index| glob.is_match(&*self.entries[index].name)).collect()
    }

    /// One entry, or several in a file with a duplicate name.
    pub fn named(&self, name: &str) -> &[usize] {
        let order = self.by_name();
        let first =
            order.partition_point(|&index| human::natural_order(&self.entries[index].name, name).is_lt());
        let count = order[first..].iter().take_while(|&&index| &*self.entries[index].name == name).count();
        &order[first..first + count]
    }

    /// The message for a pattern that matches nothing, with the nearest names.
    pub fn no_match(&self, pattern: &str) -> String {
        let start = format!("{}: no tensor matches `{pattern}`", self.address.display());
        if let Some(owner) =
            self.entries.iter().find(|entry| entry.parts().iter().any(|part| &*part.name == pattern))
        {
            return format!("{start}. It is a part of {}; pass --raw to see parts", owner.name);
        }
        let names = self.by_name().iter().map(|&index| &*self.entries[index].name);
        match self.entries.len() {
            0 => format!("{start}; it has no tensors"),
            _ => format!("{start}. Nearest: {}", human::nearest(pattern, names)),
        }
    }
}
