//! llama.cpp's ways to split a text, as rules for the `tokenizers` library.

use base64::Engine;
use serde_json::{Value as Json, json};

use super::table::WordRules;
use crate::checkpoint::companions::tokenizer::{SPACE_MARK, key};
use crate::format::Metadata;
use crate::format::metadata::Array;
use crate::tokens::pipeline::PipelineRules;

/// WordPiece's mark for a piece that continues a word.
pub(super) const CONTINUES: &str = "##";

fn replace(pattern: &str, content: &str) -> Json {
    json!({"type": "Replace", "pattern": {"Regex": pattern}, "content": content})
}

pub fn byte_pairs(words: &WordRules, ignore_merges: bool) -> PipelineRules {
    let split = |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"});
    let to_bytes = words.byte_level.then(|| json!({"type": "ByteLevel", "use_regex": false}));
    let steps: Vec<Json> = words.patterns.iter().map(split).chain(to_bytes).collect();
    PipelineRules(json!({
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": {"type": "BPE", "ignore_merges": ignore_merges, "byte_fallback": !words.byte_level},
    }))
}

/// Returns the rules for WordPiece. `unknown` is the unknown token, spelled as the library expects.
pub(super) fn word_pieces(keys: &Metadata, unknown: &str) -> PipelineRules {
    let lowercase = keys.flag("tokenizer.ggml.normalizer.lowercase").unwrap_or(true);
    let strip_accents = keys.flag("tokenizer.ggml.normalizer.strip_accents").unwrap_or(lowercase);
    let bert = json!({
        "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": lowercase,
        "strip_accents": strip_accents,
    });
    // BERT strips only the marks that take no space, and llama.cpp all of them.
    let normalizers: Vec<Json> =
        [bert].into_iter().chain(strip_accents.then(|| replace(r"\p{M}", ""))).collect();
    PipelineRules(json!({
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece", "unk_token": unknown, "continuing_subword_prefix": CONTINUES,
            "max_input_chars_per_word": null,
        },
    }))
}

pub(super) fn unigram(keys: &Metadata, unknown: Option<u32>) -> PipelineRules {
    let mut normalizers = Vec::new();
    if keys.flag(key::NFC) == Some(true) {
        normalizers.push(json!({"type": "NFC"}));
    }
    if let Some(Array::Scalars(_, charsmap)) = keys.array("tokenizer.ggml.precompiled_charsmap") {
        let charsmap = tokenizers::BASE64.encode(charsmap);
        normalizers.push(json!({"type": "Precompiled", "precompiled_charsmap": charsmap}));
    }
    let merges_spaces = keys.flag("tokenizer.ggml.remove_extra_whitespaces") == Some(true);
    if merges_spaces {
        normalizers.extend([replace(" +", " "), replace(r"\A | \z", "")]);
    }
    if merges_spaces || keys.flag(key::ADD_SPACE) == Some(true) {
        normalizers.push(json!({"type": "Prepend", "prepend": SPACE_MARK}));
    }
    normalizers.push(replace(" ", SPACE_MARK));
    PipelineRules(json!({
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "model": {"type": "Unigram", "unk_id": unknown},
    }))
}
