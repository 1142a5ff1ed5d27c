//! What the name of a tensor says, whatever its family.

use smallvec::SmallVec;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::key;
use crate::format::metadata::Array;

pub const GGUF_EMBEDDING: &str = "token_embd.weight";
pub const GGUF_HEAD: &str = "output.weight";

const HEADS: &[&str] = &["lm_head.weight", GGUF_HEAD];
const EMBEDDINGS: &[&str] = &["embed_tokens.weight", GGUF_EMBEDDING, "wte.weight", "tok_embeddings.weight"];

/// How the names of other tensors with a row for each token end.
#[rustfmt::skip]
const BY_TOKEN: &[&str] = &[
    "word_embeddings.weight", "token_embedding.weight", "shared.weight", "embed_in.weight", "embed_out.weight",
    "backbone.embeddings.weight", "predictions.decoder.weight", "lm_head.decoder.weight", "proj_out.weight",
    "vocab_projector.weight", "output_layer.weight", "embed_tokens.weight", "wte.weight", "lm_head.weight",
];

#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "model", "module", "_orig_mod", "transformer", "language_model", "base_model", "diffusion_model", "bert",
    "roberta",
];

const DROPPED: &str = "the converter drops this buffer";
const UNUSED_HEAD: &str = "the converter drops this head";
pub(super) const VISION: &str = "the converter puts this in a separate mmproj file";
const COMPUTED: &str = "the converter computes this";

/// Whole parts of names that a conversion leaves on one side, and why.
const ONE_SIDED: &[(&str, &str)] = &[
    ("rotary_emb.inv_freq", DROPPED),
    ("attention.bias", DROPPED),
    ("attention.masked_bias", DROPPED),
    ("attn.bias", DROPPED),
    ("attn.masked_bias", DROPPED),
    ("embeddings.position_ids", DROPPED),
    ("pooler.dense", UNUSED_HEAD),
    ("cls.predictions", UNUSED_HEAD),
    ("cls.seq_relationship", UNUSED_HEAD),
    ("vision_tower", VISION),
    ("multi_modal_projector", VISION),
    ("rope_freqs", COMPUTED),
    ("rope_factors_long", COMPUTED),
    ("rope_factors_short", COMPUTED),
];

/// `name` without the prefixes that wrapping a model adds.
pub fn unwrapped(mut name: &str) -> &str {
    while let Some((first, rest)) = name.split_once('.')
        && WRAPPERS.contains(&first)
    {
        name = rest;
    }
    name
}

pub fn is_head(name: &str) -> bool {
    HEADS.contains(&unwrapped(name))
}

pub fn is_embedding(name: &str) -> bool {
    EMBEDDINGS.contains(&unwrapped(name))
}

/// Whether llama.cpp adds or multiplies this tensor of a GGUF value by value, which ggml does only for F32.
pub fn runs_in_f32(name: &str) -> bool {
    name.ends_with("_norm.weight") || name.ends_with(".bias")
}

pub fn has_gguf_names(checkpoint: &Checkpoint) -> bool {
    checkpoint
        .entries
        .iter()
        .any(|entry| entry.name.starts_with("blk.") || entry.name.starts_with("token_embd."))
}

/// Why a conversion leaves a tensor of this name on one side, if it does.
pub fn one_sided(name: &str) -> Option<&'static str> {
    let has_part = |part: &str| {
        name.match_indices(part).any(|(start, _)| {
            let before = &name[..start];
            let after = &name[start + part.len()..];
            (before.is_empty() || before.ends_with('.')) && (after.is_empty() || after.starts_with('.'))
        })
    };
    ONE_SIDED.iter().find(|(part, _)| has_part(part)).map(|(_, reason)| *reason)
}

/// The text of each row's token, if `entry` is an embedding or a head. This may read the tokenizer.
pub fn row_tokens(checkpoint: &Checkpoint, entry: usize) -> Option<&Array> {
    let entry = &checkpoint.entries[entry];
    let name = &*entry.name;
    let &[rows, _] = &entry.shape[..] else { return None };
    if !is_head(name) && !is_embedding(name) && !BY_TOKEN.iter().any(|end| name.ends_with(end)) {
        return None;
    }
    let tokens = checkpoint.tokenizer().ok()?.array(key::TOKENS)?;
    // Rows are often padded, and a few tokens may have none. Much more or fewer, and they are something else.
    (rows / 2..=rows.saturating_mul(2)).contains(&(tokens.len() as u64)).then_some(tokens)
}

/// A name of transformers, taken apart.
pub(super) struct NameParts {
    /// As in a rule.
    pub pattern: String,
    pub numbers: SmallVec<[u64; 2]>,
    /// `weight` or `bias`.
    pub leaf: &'static str,
}

impl NameParts {
    pub fn of(name: &str) -> Self {
        let name = unwrapped(name);
        let (stem, leaf) = match name.rsplit_once('.') {
            Some((stem, "weight" | "gamma")) => (stem, "weight"),
            Some((stem, "bias" | "beta")) => (stem, "bias"),
            _ => (name, "weight"),
        };
        let mut parts = Self { pattern: String::with_capacity(stem.len()), numbers: SmallVec::new(), leaf };
        for (place, word) in stem.split('.').enumerate() {
            if place > 0 {
                parts.pattern.push('.');
            }
            let number = word.parse::<u64>().ok();
            parts.numbers.extend(number);
            parts.pattern.push_str(if number.is_some() { "#" } else { word });
        }
        parts
    }
}

/// The name that `pattern` has in `layer`, with `*` for the number of an expert.
pub(super) fn filled(pattern: &str, layer: u64, leaf: &str) -> String {
    format!("{}.{leaf}", pattern.replacen('#', &layer.to_string(), 1).replace('#', "*"))
}

/// The layer of a GGUF's tensor.
pub fn block_of(name: &str) -> Option<u64> {
    name.strip_prefix("blk.")?.split_once('.')?.0.parse().ok()
}
