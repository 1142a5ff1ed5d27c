//! The differences between the tokenizers and chat templates of two models.

mod tokenizer;
mod vocabulary;

use serde::Serialize;

use crate::checkpoint::Checkpoint;
use crate::format::metadata::Value;

/// A part of the tokenizer, or a template, in which two models behave differently.
#[derive(Debug, Clone, PartialEq)]
pub struct Difference {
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

#[derive(Debug, Default)]
pub struct Comparison {
    pub differences: Vec<Difference>,
    /// How many parts both sides have.
    pub compared: usize,
    /// What could not be compared, and what differs through no fault of the files.
    pub caveats: Vec<String>,
}

impl Comparison {
    fn record(&mut self, key: &str, sides: [Option<&Value>; 2], is_same: bool) {
        self.compared += 1;
        if !is_same {
            let [a, b] = sides.map(Option::<&Value>::cloned);
            self.differences.push(Difference { key: key.into(), a, b, example: None });
        }
    }

    /// Compares `key` if both sides have it.
    fn compare(&mut self, key: &str, sides: [Option<&Value>; 2]) {
        if let [Some(a), Some(b)] = sides {
            self.record(key, sides, a == b || a.as_array().is_none() && a.to_string() == b.to_string());
        }
    }
}

/// Compares the tokenizers and chat templates of two models. This reads their side files.
///
/// If the two are `whole_models`, as opposed to bare tensors, a tokenizer on only one side gets a caveat.
pub fn compare(checkpoints: [&Checkpoint; 2], whole_models: bool) -> Comparison {
    let mut comparison = Comparison::default();
    tokenizer::compare(checkpoints, whole_models, &mut comparison);
    comparison
}
