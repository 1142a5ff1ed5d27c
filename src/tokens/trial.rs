//! Runs tokenizers on the same probe texts, and describes the differences.

use super::Vocabulary;
use super::compare::Example;
use super::probes::{self, Probe};
use super::scope::TextScope;
use super::tokenizer::{Special, Splitter, Tokenizer};
use crate::display::human;
use crate::error::Result;

/// The ids of each probe of a [`ProbeSet`], in order.
pub(super) type Splits = Vec<Vec<u32>>;

pub(super) struct ProbeSet {
    pub probes: Vec<Probe>,
}

impl ProbeSet {
    /// Collects the fixed probes, and those made from each of `sides`.
    pub fn new(sides: &[(&Tokenizer, &Vocabulary)]) -> Self {
        // `ignore_merges` affects only the few tokens that merging cannot reach, so if it differs, try every token.
        let every_token =
            sides.windows(2).any(|pair| pair[0].0.ignores_merges() != pair[1].0.ignores_merges());
        let mut probes = probes::fixed();
        for (tokenizer, vocabulary) in sides {
            probes.extend(probes::of_tokenizer(tokenizer, vocabulary, every_token));
        }
        let mut seen = foldhash::HashSet::default();
        probes.retain(|probe| seen.insert(probe.text.clone()));
        Self { probes }
    }

    /// A splitter for the probes and for the `other` text.
    pub fn splitter(&self, tokenizer: &Tokenizer, other: &str) -> Result<Splitter> {
        let texts: Vec<&str> = self.probes.iter().map(|probe| &*probe.text).chain([other]).collect();
        tokenizer.splitter(TextScope::Only(&texts))
    }

    pub fn split(&self, splitter: &Splitter) -> Result<Splits> {
        self.probes.iter().map(|probe| splitter.split(&probe.text, Special::Read)).collect()
    }

    pub fn run(&self, tokenizer: &Tokenizer) -> Result<Splits> {
        self.split(&self.splitter(tokenizer, "")?)
    }

    /// Returns the indices of the probes that are tokenized differently, easiest first.
    pub fn differing(&self, [a, b]: [&Splits; 2]) -> Vec<usize> {
        let mut places: Vec<usize> = (0..self.probes.len()).filter(|&place| a[place] != b[place]).collect();
        places.sort_by_key(|&place| self.probes[place].difficulty as u8);
        places
    }

    /// Returns the probe at index `place` as an example, with each side's tokens around the first difference.
    pub fn example(&self, place: usize, splits: [&Splits; 2], vocabularies: [&Vocabulary; 2]) -> Example {
        example(&self.probes[place].text, splits.map(|splits| &splits[place][..]), vocabularies)
    }
}

/// Returns `text` as an example, with each side's tokens around the first difference.
pub(super) fn example(text: &str, ids: [&[u32]; 2], vocabularies: [&Vocabulary; 2]) -> Example {
    const BEFORE: usize = 1;
    const SHOWN: usize = 5;
    let start = ids[0].iter().zip(ids[1]).take_while(|(a, b)| a == b).count().saturating_sub(BEFORE);
    let [a, b] = [0, 1].map(|side| {
        let shown = &ids[side][start..ids[side].len().min(start + SHOWN)];
        let texts =
            shown.iter().map(|&id| vocabularies[side].quoted(id as usize).unwrap_or_else(|| "?".into()));
        let before = if start > 0 { "… " } else { "" };
        let after = if start + SHOWN < ids[side].len() { " …" } else { "" };
        format!("{before}{}{after} {shown:?}", human::joined(texts, " ")).trim_start().into()
    });
    Example { input: quoted(text), a, b }
}

/// Returns the start of `text` on one line, in quotation marks.
pub(super) fn quoted(text: &str) -> String {
    format!("\"{}\"", human::truncate(&human::printable(text), 80))
}
