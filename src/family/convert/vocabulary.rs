//! The vocabulary of a converted model: one token for each row of the embedding.

use foldhash::HashMap;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::{self, MOST_TOKENS, TokenKind, key, model};
use crate::error::{Result, bail};
use crate::family::settings::{self, Settings};
use crate::family::table::Family;
use crate::format::Metadata;
use crate::format::metadata::{Array, Value};
use crate::human;

/// The keys of a folder's tokenizer that are not copied as they are.
const REWORKED: &[&str] =
    &[key::TOKENS, key::TYPES, key::SCORES, key::MERGES, key::NORMALIZER, key::PRE_TOKENIZER];

pub(super) fn keys(
    source: &Checkpoint,
    family: &Family,
    settings: &Settings,
    notes: &mut Vec<String>,
) -> Result<Metadata> {
    let own = source.tokenizer()?;
    let (Some(tokens), Some(kinds)) = (own.array(key::TOKENS), own.array(key::TYPES)) else {
        bail!("its folder has no tokenizer.json or tokenizer.model; copy the tokenizer's files there");
    };
    let is_sentencepiece = match own.text(key::MODEL) {
        _ if let Some(obstacle) = own.text(key::OBSTACLE) => bail!("{obstacle}"),
        Some(model::SENTENCEPIECE) => true,
        Some(model::BYTE_PAIRS) => false,
        _ => bail!("its tokenizer is neither byte-level BPE nor SentencePiece's BPE"),
    };
    let rows = settings.count(settings::key::TOKENS).unwrap_or(0) as usize;
    require_rows(tokens, kinds, rows, notes)?;

    let mut keys = Metadata(own.0.iter().filter(|(key, _)| !REWORKED.contains(&&**key)).cloned().collect());
    let fillers = || (tokens.len()..rows).map(tokenizer::filler);
    let texts = tokens.texts().take(rows).map(Vec::from).chain(fillers().map(|filler| filler.0.into_bytes()));
    keys.set(key::TOKENS, Value::Array(Array::of_texts(texts)));
    let kinds =
        kinds.numbers().take(rows).map(|kind| kind as i32).chain(fillers().map(|filler| filler.1 as i32));
    keys.set(key::TYPES, Value::Array(Array::of_i32(kinds)));
    if is_sentencepiece {
        require_bytes(tokens)?;
        let scores = scores(own, tokens).into_iter().take(rows).chain(fillers().map(|filler| filler.2));
        keys.set(key::SCORES, Value::Array(Array::of_f32(scores)));
        if !family.adds_space {
            keys.set(key::ADD_SPACE, Value::flag(false));
        }
    } else {
        keys.0.extend(own.get(key::MERGES).map(|merges| (key::MERGES.into(), merges.clone())));
        // Some names of pre-tokenizers would turn it on.
        keys.set(key::ADD_BOS, Value::flag(own.flag(key::ADD_BOS) == Some(true)));
    }
    if let Some(id) =
        (family.end_of_turn)(rows as u64).filter(|_| is_sentencepiece && own.get(key::EOT).is_none())
    {
        keys.set(key::EOT, Value::u32(id));
    }
    drop_ids_without_rows(&mut keys, rows)?;
    Ok(keys)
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
