//! The vocabulary of a converted model: one token for each row of the embedding.

use foldhash::HashMap;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::{
    FILLER_SCORE, MOST_TOKENS, TokenKind, filler_text, key, model,
};
use crate::error::{Result, bail};
use crate::format::Metadata;
use crate::format::metadata::{Array, Value};
use crate::human;

/// The keys of a folder's tokenizer that are not copied as they are.
#[rustfmt::skip]
const REWORKED: &[&str] = &[
    key::TOKENS, key::TYPES, key::SCORES, key::MERGES, key::NORMALIZER, key::PRE_TOKENIZER,
    key::PIECE_ALGORITHM, key::PIECE_NORMALIZER, key::MATCHING,
];

/// The `tokenizer.` keys for a GGUF of `architecture` whose embedding has `rows` rows.
pub fn gguf_keys(
    source: &Checkpoint,
    architecture: &str,
    rows: usize,
    notes: &mut Vec<String>,
) -> Result<Metadata> {
    let own = source.tokenizer()?;
    let (Some(tokens), Some(kinds)) = (own.array(key::TOKENS), own.array(key::TYPES)) else {
        bail!("its folder has no tokenizer.json or tokenizer.model; copy the tokenizer's files there");
    };
    if let Some(obstacle) = own.text(key::OBSTACLE) {
        bail!("{obstacle}");
    }
    require_rows(tokens, kinds, rows, notes)?;

    let mut keys = Metadata(own.0.iter().filter(|(key, _)| !REWORKED.contains(&&**key)).cloned().collect());
    let texts = fitted(tokens.texts().map(Vec::from), rows, |id| filler_text(id).into_bytes());
    keys.set(key::TOKENS, Value::Array(Array::of_texts(texts)));
    let kinds = fitted(kinds.numbers().map(|kind| kind as i32), rows, |_| TokenKind::Unused as i32);
    keys.set(key::TYPES, Value::Array(Array::of_i32(kinds)));
    match own.text(key::MODEL) {
        Some(model::BYTE_PAIRS) => add_byte_pairs(own, &mut keys),
        Some(model::SENTENCEPIECE) => {
            require_bytes(tokens)?;
            note_training(own, notes);
            let scores = fitted(scores(own, tokens).into_iter(), rows, |_| FILLER_SCORE);
            keys.set(key::SCORES, Value::Array(Array::of_f32(scores)));
            add_family_habits(architecture, rows, &mut keys);
        }
        _ => bail!("its tokenizer is neither byte-level BPE nor SentencePiece's BPE"),
    }
    if let Some(rules) = own.get(key::MATCHING) {
        notes.push(format!(
            "a GGUF has no key for how its special tokens are found in a text, so llama.cpp may split the text \
             around them otherwise: {}",
            rules.preview(80)
        ));
    }
    drop_ids_without_rows(&mut keys, rows)?;
    Ok(keys)
}

/// `items`, cut or filled up to one for each of the `rows`.
fn fitted<T>(
    mut items: impl Iterator<Item = T>,
    rows: usize,
    fill: impl Fn(usize) -> T,
) -> impl Iterator<Item = T> {
    (0..rows).map(move |id| items.next().unwrap_or_else(|| fill(id)))
}

fn add_byte_pairs(own: &Metadata, keys: &mut Metadata) {
    if let Some(merges) = own.get(key::MERGES) {
        keys.set(key::MERGES, merges.clone());
    }
    // Always written, since some names of pre-tokenizers would turn it on.
    keys.set(key::ADD_BOS, Value::flag(own.flag(key::ADD_BOS) == Some(true)));
}

/// What a family's SentencePiece files leave to its code.
fn add_family_habits(architecture: &str, rows: usize, keys: &mut Metadata) {
    if never_adds_space(architecture) {
        keys.set(key::ADD_SPACE, Value::flag(false));
    }
    if let Some(id) = end_of_turn(architecture, rows)
        && keys.get(key::EOT).is_none()
    {
        keys.set(key::EOT, Value::u32(id));
    }
}

pub(super) fn never_adds_space(architecture: &str) -> bool {
    architecture.starts_with("gemma")
}

/// The token that llama.cpp's converter names as the end of a turn, for the first Gemma and for Code Llama.
fn end_of_turn(architecture: &str, rows: usize) -> Option<u32> {
    match (architecture, rows) {
        ("gemma", _) => Some(107),
        ("llama", 32016) => Some(32010),
        _ => None,
    }
}

/// llama.cpp runs any SentencePiece model by merging pairs of the text as it is.
fn note_training(own: &Metadata, notes: &mut Vec<String>) {
    for (key, what, usual) in
        [(key::PIECE_ALGORITHM, "algorithm", "bpe"), (key::PIECE_NORMALIZER, "normalizer", "identity")]
    {
        if let Some(name) = own.text(key).filter(|&name| name != usual) {
            notes.push(format!(
                "llama.cpp lacks its tokenizer's {what} `{name}`, and may split some texts otherwise"
            ));
        }
    }
}

/// Only added tokens may lack a row. A model that was published so never sees them.
fn require_rows(tokens: &Array, kinds: &Array, rows: usize, notes: &mut Vec<String>) -> Result<()> {
    if rows > MOST_TOKENS {
        bail!("its vocabulary is past the limit of {} tokens", human::grouped(MOST_TOKENS as u64));
    }
    let beyond = rows..tokens.len();
    if beyond.clone().any(|id| TokenKind::at(kinds, id) == Some(TokenKind::Normal)) {
        bail!("its tokenizer has {} tokens, and its embedding {rows} rows", tokens.len());
    }
    if !beyond.is_empty() {
        let texts = human::some_of(beyond.filter_map(|id| tokens.text(id)), 3);
        notes.push(format!("the embedding has no row for {texts}, so the GGUF's vocabulary ends before"));
    }
    Ok(())
}

/// llama.cpp spells out in bytes whatever is no token, and aborts if it cannot.
fn require_bytes(tokens: &Array) -> Result<()> {
    if !tokens.texts().any(|text| text == b"<0xE2>") {
        bail!("its SentencePiece tokenizer has no tokens for bytes, which llama.cpp needs");
    }
    Ok(())
}

/// llama.cpp merges the pair whose result has the highest score. Without SentencePiece's own scores, the order
/// of the merges in `tokenizer.json` gives the same.
fn scores(own: &Metadata, tokens: &Array) -> Vec<f32> {
    if let Some(scores) = own.array(key::SCORES) {
        return scores.numbers().map(|score| score as f32).collect();
    }
    let mut ranks: HashMap<Vec<u8>, usize> = HashMap::default();
    for merge in own.array(key::MERGES).into_iter().flat_map(Array::texts) {
        let rank = ranks.len();
        ranks.entry(merge.iter().copied().filter(|&byte| byte != b' ').collect()).or_insert(rank);
    }
    tokens.texts().map(|text| -(ranks.get(text).copied().unwrap_or(ranks.len()) as f32)).collect()
}

fn drop_ids_without_rows(keys: &mut Metadata, rows: usize) -> Result<()> {
    let has_row = |value: &Value| value.as_u64().is_some_and(|id| id < rows as u64);
    for (id, is_added) in [(key::BOS, key::ADD_BOS), (key::EOS, key::ADD_EOS)] {
        if keys.flag(is_added) == Some(true) && keys.get(id).is_some_and(|id| !has_row(id)) {
            bail!("every text gets the token {id}, and the embedding has no row for it");
        }
    }
    keys.0.retain(|(key, value)| !key.ends_with("_token_id") || has_row(value));
    Ok(())
}
