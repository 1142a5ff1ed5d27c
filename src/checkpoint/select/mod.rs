//! Chooses tensors. Commands, dialogs and the explorer's filter all speak this one language.

mod filter;

pub use filter::Filter;

use super::Checkpoint;
use crate::display::human;
use crate::error::{Error, Remedy, Result, bail, failure, refuse};

/// How a list of patterns treats one tensor. For a compared pair, the greater of the two values applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PatternMatch {
    PassedOver,
    Chosen,
    TakenAway,
}

/// Matches `patterns` against each entry of each of `models`. A pattern needs a match in only one model.
///
/// Patterns add tensors, and those that start with `!` remove them. If no pattern adds, all tensors start as chosen.
pub fn choices<const N: usize>(
    models: [&Checkpoint; N],
    patterns: &[String],
) -> Result<[Vec<PatternMatch>; N]> {
    let is_name = |text: &str| models.iter().any(|model| !model.named(text).is_empty());
    let (mut adding, mut taking) = (Vec::new(), Vec::new());
    for pattern in patterns {
        // In a pattern of several terms, `!` belongs to the first term alone.
        let is_one_term = |rest: &str| is_name(rest) || !rest.contains(char::is_whitespace);
        match pattern.strip_prefix('!') {
            Some(rest) if !is_name(pattern) && is_one_term(rest) => {
                taking.push((rest, PatternMatch::TakenAway))
            }
            _ => adding.push((pattern.as_str(), PatternMatch::Chosen)),
        }
    }
    let start = if adding.is_empty() { PatternMatch::Chosen } else { PatternMatch::PassedOver };
    let mut choices = models.map(|model| vec![start; model.entries.len()]);
    for (pattern, choice) in adding.into_iter().chain(taking) {
        let mut has_matched = false;
        for (model, choices) in models.iter().zip(&mut choices) {
            // A name that is exact in one model is not a word to look for in the other.
            let matches =
                if is_name(pattern) { model.named(pattern).into() } else { model.matching(pattern)? };
            for entry in matches {
                choices[entry] = choice;
                has_matched = true;
            }
        }
        if !has_matched && choice == PatternMatch::Chosen {
            return Err(models[0].no_match(pattern));
        }
    }
    if !patterns.is_empty() && !choices.iter().flatten().any(|&choice| choice == PatternMatch::Chosen) {
        bail!("{}: no tensor is left by `{}`", models[0].address().display(), patterns.join(" "));
    }
    Ok(choices)
}

impl Checkpoint {
    /// Returns the entries that `patterns` choose, in natural order; all of them for no pattern.
    pub fn select(&self, patterns: &[String]) -> Result<Vec<usize>> {
        let [choices] = choices([self], patterns)?;
        Ok(self.by_name().iter().copied().filter(|&entry| choices[entry] == PatternMatch::Chosen).collect())
    }

    /// Returns the one entry that `patterns` choose.
    pub fn select_one(&self, patterns: &[String]) -> Result<usize> {
        let chosen = self.select(patterns)?;
        let address = self.address().display();
        match chosen[..] {
            [] => bail!("{address}: it has no tensors"),
            [only] => Ok(only),
            _ => {
                let names = human::some_of(chosen.iter().map(|&entry| &self.entries[entry].name), 3);
                refuse!(
                    Remedy::ChooseOneTensor,
                    "{address}: one tensor is needed, not {} ({names})",
                    chosen.len()
                )
            }
        }
    }

    /// Returns the entries with exactly this name or alias or, if there are none, those that pass it as a filter.
    pub fn matching(&self, pattern: &str) -> Result<Vec<usize>> {
        let exact = self.named(pattern);
        if !exact.is_empty() {
            return Ok(exact.into());
        }
        let has_alias =
            |&entry: &usize| self.entries[entry].alias.as_ref().is_some_and(|it| ***it == *pattern);
        let by_alias: Vec<usize> = self.by_name().iter().copied().filter(has_alias).collect();
        if !by_alias.is_empty() {
            return Ok(by_alias);
        }
        let filter = Filter::parse(pattern)?;
        if filter.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.by_name().iter().copied().filter(|&entry| filter.passes(&self.entries[entry])).collect())
    }

    /// Returns the entries with exactly this name. There are several only in a file with duplicate names.
    pub fn named(&self, name: &str) -> &[usize] {
        let order = self.by_name();
        let first =
            order.partition_point(|&index| human::natural_order(&self.entries[index].name, name).is_lt());
        let count = order[first..].iter().take_while(|&&index| &*self.entries[index].name == name).count();
        &order[first..first + count]
    }

    /// Returns the error for a pattern that matches nothing, with the nearest names.
    pub fn no_match(&self, pattern: &str) -> Error {
        let start = format!("{}: no tensor matches `{pattern}`", self.address().display());
        let owner = self.entries.iter().find(|entry| entry.parts().iter().any(|part| &*part.name == pattern));
        if let Some(owner) = owner {
            let cause = format!("{start}. It is a part of {}", owner.name);
            return Error::Refused { cause, remedy: Remedy::UseParts };
        }
        if self.entries.is_empty() {
            return failure!("{start}; it has no tensors");
        }
        let names = self.by_name().iter().map(|&index| &*self.entries[index].name);
        failure!("{start}. Nearest: {}", human::nearest(pattern, names))
    }
}
