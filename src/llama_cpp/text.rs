//! The text that a model is run on, in chunks of one context each.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::key;
use crate::error::{About, Result, bail};
use crate::format::metadata::Array;
use crate::importance::setting;
use crate::source::Locator;

/// A longer text is cut off here unless more is asked for. The logits of a chunk take up to 130 MB.
const MOST_CHUNKS: u64 = 64;
/// Tokens in a chunk. It is llama.cpp's own default, so that figures compare with published ones.
const CONTEXT: u64 = 512;
/// The bytes per token that estimates assume. Prose has four or five, and code about three.
const BYTES_PER_TOKEN: u64 = 4;
/// How many chunks of the text's start follow the excerpts of a sample.
const RESERVE_CHUNKS: u64 = 16;

#[derive(Debug, Clone)]
pub struct EvaluationText {
    /// The absolute path, since the programs run in another folder.
    path: PathBuf,
    bytes: u64,
    most_chunks: u64,
}

impl EvaluationText {
    pub fn open(path: &Path, most_chunks: Option<u64>) -> Result<Self> {
        let source = Locator::Local(path.into()).open()?;
        if source.head(1024).about(path.display())?.contains(&0) {
            bail!("{}: this is not UTF-8 text", path.display());
        }
        let most_chunks = most_chunks.unwrap_or(MOST_CHUNKS);
        Ok(Self { path: std::path::absolute(path)?, bytes: source.size(), most_chunks })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns how it is cut up for all of `models`, which have llama.cpp's keys.
    pub(super) fn chunks<'a>(&self, models: impl Iterator<Item = &'a Checkpoint>) -> Chunks {
        let mut context = CONTEXT;
        let mut vocabulary = 0;
        for model in models {
            context = context.min(setting(model, "context_length").filter(|&own| own > 0).unwrap_or(CONTEXT));
            vocabulary = model.metadata.array(key::TOKENS).map_or(0, Array::len) as u64;
        }
        let expected = (self.bytes / BYTES_PER_TOKEN / context).min(self.most_chunks).max(1);
        Chunks { text: self.path.clone(), context, vocabulary, most: self.most_chunks, expected }
    }
}

/// A text as one model reads it.
#[derive(Clone)]
pub(super) struct Chunks {
    text: PathBuf,
    context: u64,
    vocabulary: u64,
    most: u64,
    /// The number of chunks, estimated from the size of the text.
    pub expected: u64,
}

impl Chunks {
    /// Returns the first `count` of them.
    pub fn first(&self, count: u64) -> Self {
        Self { most: count, expected: count, ..self.clone() }
    }

    /// Returns `count` of them from all over the text, which are written to a file in `scratch`. A calibration text is
    /// often sorted by subject, so its start does not stand for the rest.
    pub fn sample(&self, count: u64, scratch: &Path) -> Result<Self> {
        let source = Locator::Local(self.text.clone()).open()?;
        let chunk_bytes = self.context * BYTES_PER_TOKEN;
        let mut excerpts = Vec::new();
        for part in 0..count {
            let middle = source.size() / count * part + source.size() / count / 2;
            let start = middle.saturating_sub(chunk_bytes / 2);
            excerpts.extend(source.copied(start..source.size().min(start + chunk_bytes))?);
        }
        // The excerpts may have fewer tokens than estimated, so the text's start follows as a reserve.
        excerpts.extend(&*source.head(RESERVE_CHUNKS * chunk_bytes)?);
        let text = scratch.join("sample.txt");
        fs::write(&text, String::from_utf8_lossy(&excerpts).as_bytes()).about(text.display())?;
        Ok(Self { text, ..self.first(count) })
    }

    /// Returns how many predictions in a chunk count. The first half of it is only their context.
    pub fn scored_tokens(&self) -> u64 {
        self.context - 1 - self.context / 2
    }

    /// Returns the size of the file in which llama-perplexity keeps a reference's logits.
    pub fn logit_bytes(&self) -> u64 {
        self.expected.saturating_mul(self.scored_tokens() * 2 * self.vocabulary)
    }

    /// Returns the arguments that have either program run `model` on them, one chunk at a time.
    pub fn arguments(&self, model: &Path) -> Vec<OsString> {
        let mut arguments: Vec<OsString> = vec!["-m".into(), model.into(), "-f".into(), (&self.text).into()];
        for (flag, number) in [("--chunks", self.most), ("-c", self.context), ("-b", self.context)] {
            arguments.extend([flag.into(), number.to_string().into()]);
        }
        arguments
    }
}

/// Returns how many chunks the output of either program says are done.
pub(super) fn chunks_done(results: &str) -> u64 {
    // `[3]20.41,` in a plain run, and a row such as `   3   20.35 ±  3.75 …` in one against a reference.
    static MARK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)\[(\d+)\]-?[\dn]|^ *(\d+) +\S+ ±").expect("a valid pattern"));
    let last = MARK.captures_iter(results).last();
    last.and_then(|found| found.get(1).or(found.get(2))?.as_str().parse().ok()).unwrap_or(0)
}

/// Returns the cause, if the output says that the text is too short. The programs may still end with status 0.
pub(super) fn too_short(printed: &str) -> Option<String> {
    static NUMBERS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)you need at least (\d+) tokens.*tokenizes to only (\d+)").expect("a valid pattern")
    });
    let found = NUMBERS.captures(printed)?;
    Some(format!(
        "the text is too short: it has {} tokens, and llama.cpp needs at least {}",
        &found[2], &found[1]
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_has_each_part_of_a_sorted_text() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("text.txt");
        fs::write(&path, ["a", "b", "c", "é"].map(|letter| letter.repeat(50_000 / letter.len())).concat())
            .unwrap();
        let chunks = EvaluationText::open(&path, None).unwrap().chunks([].into_iter());
        let sample = fs::read_to_string(chunks.sample(4, folder.path()).unwrap().text).unwrap();
        let middles = [1024, 3072, 5120, 7168].map(|at| sample[at..].chars().next().unwrap());
        assert_eq!(middles, ['a', 'b', 'c', 'é']);
    }
}
