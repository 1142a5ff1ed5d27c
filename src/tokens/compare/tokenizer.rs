//! The differences between two tokenizers: how they split, what they put around a text, and their templates.

use std::collections::BTreeMap;

use super::Comparison;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::{key, model, splitting};
use crate::format::metadata::{Array, Value};
use crate::format::{Format, Metadata, gguf};
use crate::tokens::convert::never_adds_space;

/// Ids that change what a text becomes, or where an answer ends. That of padding does neither.
const IDS: &[&str] = &[key::BOS, key::EOS, key::EOT, "tokenizer.ggml.eom_token_id", key::UNKNOWN, key::SEP];

pub(super) struct Tokenizers<'a> {
    pub sides: [&'a Metadata; 2],
    pub is_gguf: [bool; 2],
    /// Whether both sides hold a tokenizer by the same rules. The converter has other rules for other families.
    pub is_alike: bool,
}

pub(super) fn compare(checkpoints: [&Checkpoint; 2], whole_models: bool, out: &mut Comparison) {
    let Some(sides) = read_both(checkpoints, &mut out.caveats) else { return };
    let is_gguf = checkpoints.map(|side| side.format == Format::Gguf);
    let kinds = sides.map(|keys| keys.text(key::MODEL));
    let is_copied =
        kinds[0] == kinds[1] && matches!(kinds[0], Some(model::BYTE_PAIRS | model::SENTENCEPIECE));
    let both = Tokenizers { sides, is_gguf, is_alike: is_gguf[0] == is_gguf[1] || is_copied };
    let has_tokens = sides.map(|keys| keys.array(key::TOKENS).is_some());
    if has_tokens[0] != has_tokens[1] && whole_models {
        let lacking = checkpoints[usize::from(has_tokens[0])];
        out.caveats.push(format!("{} has no tokenizer, so the other's was not compared", lacking.title));
    }
    let has_both = has_tokens == [true, true];
    if has_both {
        both.compare_vocabularies(out);
        both.compare_splitting(out);
        both.compare_framing(out);
        both.compare_matching(out);
    }
    both.compare_templates(has_both && checkpoints.into_iter().all(would_have_template), out);
}

/// A bare `tokenizer.json` does not say that the model has no template.
fn would_have_template(checkpoint: &Checkpoint) -> bool {
    checkpoint.format == Format::Gguf || checkpoint.late().is_ok_and(|late| late.tokenizer_config.is_object())
}

fn read_both<'a>([a, b]: [&'a Checkpoint; 2], caveats: &mut Vec<String>) -> Option<[&'a Metadata; 2]> {
    for checkpoint in [a, b].into_iter().filter(|side| side.format != Format::Gguf) {
        let title = &checkpoint.title;
        match checkpoint.late() {
            Ok(late) => caveats.extend(late.problems.iter().map(|problem| format!("{title}: {problem}"))),
            Err(cause) => caveats.push(format!("{title}: its tokenizer was not compared: {cause}")),
        }
    }
    Some([a.tokenizer().ok()?, b.tokenizer().ok()?])
}

impl<'a> Tokenizers<'a> {
    pub fn values(&self, key: &str) -> [Option<&'a Value>; 2] {
        self.sides.map(|keys| keys.get(key))
    }

    pub fn arrays(&self, key: &str) -> Option<[&'a Array; 2]> {
        Some([self.sides[0].array(key)?, self.sides[1].array(key)?])
    }

    pub fn are_both(&self, model: &str) -> bool {
        self.sides.iter().all(|keys| keys.text(key::MODEL) == Some(model))
    }

    /// Whether one side is a folder and the other a GGUF.
    pub fn is_across(&self) -> bool {
        self.is_gguf[0] != self.is_gguf[1]
    }

    /// Rules that are understood are compared by what they do, and others as they are written.
    fn compare_splitting(&self, out: &mut Comparison) {
        for key in [key::PIECE_ALGORITHM, key::PIECE_NORMALIZER] {
            out.compare(key, self.values(key));
        }
        let is_understood = self.values(key::OBSTACLE) == [None, None];
        if is_understood && self.are_both(model::SENTENCEPIECE) {
            return;
        }
        if self.are_both(model::BYTE_PAIRS) {
            if let Some(is_same) = self.split_alike().filter(|_| is_understood) {
                out.record(key::PRE, self.values(key::PRE), is_same);
                self.compare_flags(key::NFC, out);
                return;
            }
            if self.is_across() {
                out.caveats.push("the pre-tokenizer is not a known one, so it was not compared".into());
            }
        }
        for key in [key::NORMALIZER, key::PRE_TOKENIZER, "tokenizer.ggml.precompiled_charsmap"] {
            out.compare(key, self.values(key));
        }
    }

    /// `None` if a GGUF's name for its pre-tokenizer is not known, and so may stand for the folder's rules.
    fn split_alike(&self) -> Option<bool> {
        // llama.cpp takes `default` where a GGUF names none.
        let [a, b] = self.sides.map(|keys| keys.text(key::PRE).unwrap_or("default"));
        match (splitting::usual_name(a), splitting::usual_name(b)) {
            (Some(a), Some(b)) => Some(a == b),
            _ if self.is_across() => None,
            _ => Some(a == b),
        }
    }

    fn compare_framing(&self, out: &mut Comparison) {
        for key in IDS {
            out.compare(key, self.values(key));
        }
        self.compare_flags(key::ADD_BOS, out);
        self.compare_flags(key::ADD_EOS, out);
        // llama.cpp ignores it for byte pairs.
        if self.are_both(model::SENTENCEPIECE)
            || self.are_both(model::BYTE_PAIRS) && self.is_gguf == [false; 2]
        {
            self.compare_flags(key::ADD_SPACE, out);
        }
    }

    fn compare_matching(&self, out: &mut Comparison) {
        let rules = self.values(key::MATCHING);
        if rules == [None, None] {
            return;
        }
        if self.is_across() {
            out.caveats
                .push("a GGUF does not say how special tokens are found, so that was not compared".into());
        } else {
            out.record(key::MATCHING, rules, rules[0] == rules[1]);
        }
    }

    fn compare_flags(&self, key: &str, out: &mut Comparison) {
        let [a, b] = [0, 1].map(|side| self.flag(side, key).map(Value::flag));
        out.compare(key, [a.as_ref(), b.as_ref()]);
    }

    /// The flag under `key`, or what the loader takes without it if that is certain.
    fn flag(&self, side: usize, key: &str) -> Option<bool> {
        let keys = self.sides[side];
        let never_adds_space = !self.is_gguf[side]
            && self.sides[1 - side].text(gguf::ARCHITECTURE).is_some_and(never_adds_space);
        if key == key::ADD_SPACE && never_adds_space {
            return Some(false);
        }
        if keys.get(key).is_some() || !self.is_alike {
            return keys.flag(key);
        }
        match (keys.text(key::MODEL)?, key) {
            // Converters have written it only lately.
            (_, key::NFC) => keys.get(key::NORMALIZER).map(|_| false),
            (model::SENTENCEPIECE, _) => Some(key != key::ADD_EOS),
            (model::BYTE_PAIRS, key::ADD_BOS) if self.is_gguf[side] => {
                Some(keys.text(key::PRE).is_some_and(splitting::turns_bos_on))
            }
            (model::BYTE_PAIRS, _) => Some(false),
            _ => None,
        }
    }

    /// With `absence_counts`, a side that has no template says so.
    fn compare_templates(&self, absence_counts: bool, out: &mut Comparison) {
        let mut templates: BTreeMap<&str, [Option<&Value>; 2]> = BTreeMap::new();
        for (side, keys) in self.sides.iter().enumerate() {
            for (key, value) in keys.distinct() {
                if key.starts_with(key::TEMPLATE) && &**key != key::TEMPLATE_NAMES {
                    templates.entry(key).or_default()[side] = Some(value);
                }
            }
        }
        for (key, [a, b]) in templates {
            if absence_counts || a.is_some() && b.is_some() {
                out.record(key, [a, b], a == b);
            }
        }
    }
}
