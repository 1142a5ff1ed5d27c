//! What the name of a tensor says, whatever its family.

use smallvec::SmallVec;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::key;
use crate::format::Entry;
use crate::format::metadata::Array;

pub const GGUF_EMBEDDING: &str = "token_embd.weight";
pub const GGUF_HEAD: &str = "output.weight";

const HEADS: &[&str] = &["lm_head.weight", GGUF_HEAD];
const EMBEDDINGS: &[&str] = &["embed_tokens.weight", GGUF_EMBEDDING, "wte.weight", "tok_embeddings.weight"];

/// How their names end in any family. A model of several parts may have several.
#[rustfmt::skip]
const EMBEDDING_ENDS: &[&str] = &[
    "word_embeddings.weight", "word_embedding.weight", "token_embedding.weight", "tokens_embed.weight",
    "shared.weight", "embed_in.weight", "backbone.embeddings.weight", "embed_tokens.weight", "wte.weight",
];
#[rustfmt::skip]
const HEAD_ENDS: &[&str] = &[
    "lm_head.weight", "embed_out.weight", "predictions.decoder.weight", "lm_head.decoder.weight",
    "proj_out.weight", "vocab_projector.weight", "output_layer.weight", "output_projection.weight",
];

#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "model", "module", "_orig_mod", "transformer", "language_model", "base_model", "diffusion_model", "bert",
    "roberta",
];

const DROPPED: &str = "the converter drops this buffer";
const UNUSED_HEAD: &str = "the converter drops this head";
pub(super) const VISION: &str = "the converter puts this in a separate mmproj file";
pub(super) const ACTIVATIONS: &str = "this is for rounding activations, which llama.cpp does in its own way";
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
    ("input_scale", ACTIVATIONS),
    ("input_zero_point", ACTIVATIONS),
    ("input_global_scale", ACTIVATIONS),
    ("k_scale", ACTIVATIONS),
    ("v_scale", ACTIVATIONS),
    ("kv_scale", ACTIVATIONS),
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

/// As [`unwrapped`], and without the prefix that a class with a head gives a model of this type, such as `vit.`.
pub fn without_family_prefix<'a>(name: &'a str, model_type: &str) -> &'a str {
    let letters = |text: &str| text.replace(['-', '_'], "");
    let name = unwrapped(name);
    match name.split_once('.') {
        // A version may follow in the type, as in `deberta-v2`.
        Some((first, rest)) if first.len() > 2 && letters(model_type).starts_with(&letters(first)) => {
            unwrapped(rest)
        }
        _ => name,
    }
}

pub fn is_head(name: &str) -> bool {
    HEADS.contains(&unwrapped(name))
}

pub fn is_embedding(name: &str) -> bool {
    EMBEDDINGS.contains(&unwrapped(name))
}

/// In any family. Such a name may also belong to a tensor that has nothing to do with tokens.
pub fn may_be_head(name: &str) -> bool {
    is_head(name) || HEAD_ENDS.iter().any(|end| name.ends_with(end))
}

pub fn may_be_embedding(name: &str) -> bool {
    is_embedding(name) || EMBEDDING_ENDS.iter().any(|end| name.ends_with(end))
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

/// Whether it is a mask, or a table of positions or frequencies, that an older transformers saved with the weights.
pub fn is_rebuilt_buffer(entry: &Entry) -> bool {
    // A mask has four axes. A vector of that name is a layer's bias.
    let is_real_bias = entry.name.ends_with(".bias") && entry.shape.len() != 4;
    one_sided(&entry.name) == Some(DROPPED) && !is_real_bias
}

/// The text of each row's token, if `entry` is an embedding or a head. This may read the tokenizer.
pub fn row_tokens(checkpoint: &Checkpoint, entry: usize) -> Option<&Array> {
    let entry = &checkpoint.entries[entry];
    let name = &*entry.name;
    let &[rows, _] = &entry.shape[..] else { return None };
    if !may_be_head(name) && !may_be_embedding(name) {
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

/// Whether a part of `name` is a number, as in every stack of layers.
pub fn is_in_stack(name: &str) -> bool {
    name.split('.').any(|part| part.parse::<u64>().is_ok())
}

/// The layer of a GGUF's tensor.
pub fn block_of(name: &str) -> Option<u64> {
    name.strip_prefix("blk.")?.split_once('.')?.0.parse().ok()
}
