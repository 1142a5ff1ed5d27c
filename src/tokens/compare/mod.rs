//! The differences between the tokenizers and chat templates of two models.

mod splitting;
mod templates;
mod vocabulary;

use serde::Serialize;

use super::Vocabulary;
use super::tokenizer::Tokenizer;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::{SavedVocabulary, key, model};
use crate::error::Result;
use crate::format::Metadata;
use crate::format::metadata::{Array, Value};
use splitting::RunnableTokenizer;

/// The keys of the token ids that affect encoding or the end of an answer. The padding id affects neither.
const IDS: &[&str] = &[key::BOS, key::EOS, key::EOT, "tokenizer.ggml.eom_token_id", key::UNKNOWN, key::SEP];

/// A part of the tokenizer, or a template, in which two models behave differently.
#[derive(Debug, Clone, PartialEq)]
pub struct TokenizerDifference {
    pub key: String,
    pub a: Option<Value>,
    pub b: Option<Value>,
    pub example: Option<Example>,
}

/// A text or chat that two models treat differently, and what each makes of it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Example {
    pub input: String,
    pub a: String,
    pub b: String,
}

impl Example {
    /// Returns the example with `a` and `b` exchanged.
    pub(super) fn swapped(self) -> Self {
        Self { input: self.input, a: self.b, b: self.a }
    }

    /// Describes the example in words, taking `a` as transformers' result and `b` as llama.cpp's.
    pub(super) fn across_programs(&self) -> String {
        format!("{} becomes {} in transformers, and {} in llama.cpp", self.input, self.a, self.b)
    }
}

#[derive(Debug, Default)]
pub struct TokenizerComparison {
    pub differences: Vec<TokenizerDifference>,
    /// How many parts both sides have.
    pub compared: usize,
    /// Whether a tokenizer was left out, because the other side has none or because it cannot be run.
    pub is_incomplete: bool,
    /// What could not be compared, and what differs through no fault of the files.
    pub caveats: Vec<String>,
}

impl TokenizerComparison {
    fn record(&mut self, key: &str, sides: [Option<&Value>; 2], is_same: bool) {
        self.compared += 1;
        if !is_same {
            let [a, b] = sides.map(Option::<&Value>::cloned);
            self.differences.push(TokenizerDifference { key: key.into(), a, b, example: None });
        }
    }
}

/// One of the two models.
struct ComparedTokenizer<'a> {
    checkpoint: &'a Checkpoint,
    /// Its vocabulary and templates, under GGUF's keys.
    keys: &'a Metadata,
    tokenizer: Result<Tokenizer<'a>>,
}

impl<'a> ComparedTokenizer<'a> {
    /// Reads the tokenizer of `checkpoint`. Returns `None`, and adds to `caveats`, if its side files cannot be read.
    fn read(checkpoint: &'a Checkpoint, caveats: &mut Vec<String>) -> Option<Self> {
        let title = &checkpoint.title;
        if !checkpoint.format.is_self_contained() {
            match checkpoint.late() {
                Ok(late) => caveats.extend(late.problems.iter().map(|problem| format!("{title}: {problem}"))),
                Err(cause) => caveats.push(format!("{title}: its tokenizer was not compared: {cause}")),
            }
        }
        Some(Self { checkpoint, keys: checkpoint.tokenizer().ok()?, tokenizer: Tokenizer::of(checkpoint) })
    }

    fn is_gguf(&self) -> bool {
        self.checkpoint.format.is_self_contained()
    }

    fn saved(&self) -> Option<&'a SavedVocabulary> {
        (!self.is_gguf()).then(|| self.checkpoint.late().ok()?.saved_tokenizer.as_ref())?
    }

    fn saved_scores(&self) -> Option<&'a [f32]> {
        Some(&self.saved()?.scores)
    }

    /// The merges that its loader uses.
    fn merges(&self) -> Option<&'a Array> {
        match self.saved() {
            Some(saved) => saved.merges.as_ref(),
            None => self
                .keys
                .array(key::MERGES)
                .filter(|_| self.keys.text(key::MODEL) != Some(model::SENTENCEPIECE)),
        }
    }

    fn has_merges(&self) -> bool {
        self.merges().is_some()
    }

    fn runnable(&'a self) -> Option<RunnableTokenizer<'a>> {
        Some(RunnableTokenizer {
            side: self,
            tokenizer: self.tokenizer.as_ref().ok()?,
            vocabulary: Vocabulary::of(self.keys)?,
        })
    }
}

/// Compares the tokenizers and chat templates of two models. This reads their side files.
///
/// If the two are `whole_models`, as opposed to bare tensors, a tokenizer on only one side gets a caveat.
pub fn compare(checkpoints: [&Checkpoint; 2], whole_models: bool) -> TokenizerComparison {
    let mut out = TokenizerComparison::default();
    let [Some(a), Some(b)] = checkpoints.map(|side| ComparedTokenizer::read(side, &mut out.caveats)) else {
        return TokenizerComparison { is_incomplete: true, ..out };
    };
    let has_tokens = checkpoints.map(Tokenizer::is_in);
    if has_tokens == [true; 2] {
        compare_tokenizers([&a, &b], &mut out);
    } else if has_tokens[0] != has_tokens[1] && whole_models {
        out.is_incomplete = true;
        let lacking = checkpoints[usize::from(has_tokens[0])];
        out.caveats.push(format!("{} has no tokenizer, so the other's was not compared", lacking.title));
    }
    templates::compare([&a, &b], has_tokens == [true; 2], &mut out);
    out
}

fn compare_tokenizers(sides: [&ComparedTokenizer; 2], out: &mut TokenizerComparison) {
    vocabulary::compare(sides, out);
    let has_same_vocabulary = out.differences.is_empty();
    for key in IDS {
        if let values @ [Some(a), Some(b)] = sides.map(|side| side.keys.get(key)) {
            out.record(key, values, a.whole_number() == b.whole_number());
        }
    }
    compare_length_limits(sides, out);
    let is_across = sides[0].is_gguf() != sides[1].is_gguf();
    let outcome = match sides.map(ComparedTokenizer::runnable) {
        [Some(a), Some(b)] => {
            splitting::compare_frames([&a, &b], out);
            if !has_same_vocabulary {
                out.differences[0].example = splitting::first_example([&a, &b]);
                Ok(())
            } else if is_across {
                splitting::compare_across([&a, &b], out)
            } else {
                splitting::compare_alike([&a, &b], out)
            }
        }
        _ => sides.iter().try_for_each(|side| side.tokenizer.as_ref().map(|_| ()).map_err(Clone::clone)),
    };
    match outcome {
        Ok(()) => {}
        Err(cause) if is_across => {
            out.is_incomplete = true;
            out.caveats.push(format!(
                "how texts are split was not compared, since a tokenizer cannot be run: {cause}"
            ));
        }
        Err(_) => splitting::compare_as_written(sides, out),
    }
}

/// Compares the truncation and padding in `tokenizer.json`. The `tokenizers` library applies them to every text, though
/// transformers does not.
fn compare_length_limits(sides: [&ComparedTokenizer; 2], out: &mut TokenizerComparison) {
    let [Some(a), Some(b)] = sides.map(ComparedTokenizer::saved) else { return };
    for setting in ["truncation", "padding"] {
        let [a, b] = [a, b].map(|saved| Value::Json(saved.rules[setting].clone()));
        out.record(&format!("tokenizer.{setting}"), [Some(&a), Some(&b)], a == b);
    }
}
