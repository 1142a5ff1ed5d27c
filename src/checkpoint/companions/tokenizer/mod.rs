//! Reads a tokenizer from the files that transformers saves: as it was saved, and under the keys that a GGUF
//! has for it.

mod fast;
mod saved;
mod sentencepiece;
mod special;
mod spelling;
mod template;
mod token_list;
mod vocabulary;

use serde_json::Value as Json;

use super::folder::{Folder, SideFileReader};
use crate::error::Result;
use crate::format::metadata::{Array, Value};
use crate::format::{Metadata, json};
use crate::source::{Locator, Source};
use fast::FastTokenizer;
pub use fast::{AddedToken, steps};
pub use saved::SavedVocabulary;
pub use spelling::{SPACE_MARK, Spelling, byte_of, readable};
pub use token_list::{FILLER_SCORE, MOST_TOKENS, TokenKind, Training, filler_text, is_filler};
use token_list::{Token, TokenList};
pub use vocabulary::Vocabulary;

pub(super) const CONFIG: &str = "tokenizer_config.json";
pub(super) const FAST: &str = "tokenizer.json";
const SENTENCEPIECE: &str = "tokenizer.model";

pub mod key {
    pub const MODEL: &str = "tokenizer.ggml.model";
    pub const PRE: &str = "tokenizer.ggml.pre";
    pub const TOKENS: &str = "tokenizer.ggml.tokens";
    pub const TYPES: &str = "tokenizer.ggml.token_type";
    pub const SCORES: &str = "tokenizer.ggml.scores";
    pub const MERGES: &str = "tokenizer.ggml.merges";
    pub const BOS: &str = "tokenizer.ggml.bos_token_id";
    pub const EOS: &str = "tokenizer.ggml.eos_token_id";
    pub const SEP: &str = "tokenizer.ggml.seperator_token_id";
    pub const UNKNOWN: &str = "tokenizer.ggml.unknown_token_id";
    pub const EOT: &str = "tokenizer.ggml.eot_token_id";
    pub const PAD: &str = "tokenizer.ggml.padding_token_id";
    pub const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
    pub const ADD_EOS: &str = "tokenizer.ggml.add_eos_token";
    pub const ADD_SEP: &str = "tokenizer.ggml.add_sep_token";
    pub const PREPEND_SCHEME: &str = "tokenizer.ggml.metaspace.prepend_scheme";
    pub const ADD_SPACE: &str = "tokenizer.ggml.add_space_prefix";
    pub const CLEAN_SPACES: &str = "tokenizer.ggml.clean_spaces";
    pub const NFC: &str = "tokenizer.ggml.normalizer.nfc";
    pub const TEMPLATE: &str = "tokenizer.chat_template";
    pub const TEMPLATE_NAMES: &str = "tokenizer.chat_templates";
    /// The parts of `tokenizer.json` under these names, which no GGUF has.
    pub const NORMALIZER: &str = "tokenizer.normalizer";
    pub const PRE_TOKENIZER: &str = "tokenizer.pre_tokenizer";
    /// From SentencePiece's own file, and in no GGUF.
    pub const PIECE_ALGORITHM: &str = "tokenizer.sentencepiece.algorithm";
    pub const PIECE_NORMALIZER: &str = "tokenizer.sentencepiece.normalizer";
}

/// The values of [`key::MODEL`].
pub mod model {
    pub const BYTE_PAIRS: &str = "gpt2";
    pub const SENTENCEPIECE: &str = "llama";
    pub const UNIGRAM: &str = "t5";
    pub const WORD_PIECES: &str = "bert";
    pub const OTHER: &str = "other";
}

/// The side files of a tokenizer, apart from its vocabulary.
struct TokenizerFiles<'a> {
    model_config: &'a Json,
    config: &'a Json,
    special_tokens_map: Json,
    /// Empty without a `tokenizer.json`.
    fast: FastTokenizer,
}

/// A `tokenizer.json` that has been parsed already.
#[derive(Clone)]
pub(super) struct ParsedTokenizer(FastTokenizer);

/// Parses `tokenizer.json` once for two local folders, if it is valid and identical in both, as for most fine-tunes.
pub(super) fn shared(a: &Folder, b: &Folder) -> Option<ParsedTokenizer> {
    let is_local = |folder: &Folder| matches!(folder.place, Some(Locator::Local(_)));
    if !is_local(a) || !is_local(b) {
        return None;
    }
    let (a, b) = (a.open(FAST).ok()??, b.open(FAST).ok()??);
    if a.whole().ok()? != b.whole().ok()? {
        return None;
    }
    let fast = json::read(&a).ok()?;
    b.verify().is_ok().then_some(ParsedTokenizer(fast))
}

pub(super) fn read(
    reader: &mut SideFileReader,
    parsed: Option<ParsedTokenizer>,
    model_config: &Json,
    config: &Json,
) -> Result<(Metadata, Option<SavedVocabulary>)> {
    let mut fast = match parsed {
        Some(ParsedTokenizer(fast)) => Some(fast),
        None => reader.json::<FastTokenizer>(FAST)?,
    };
    let vocabulary = match &mut fast {
        Some(fast) => Some(fast.take_vocabulary()),
        None => slow_vocabulary(reader)?,
    };
    let mut keys = Metadata::default();
    let mut saved = None;
    if let Some(mut vocabulary) = vocabulary {
        let special_tokens_map = reader.settings("special_tokens_map.json")?;
        let ids_by_text = reader.settings("added_tokens.json")?;
        let files =
            TokenizerFiles { model_config, config, special_tokens_map, fast: fast.unwrap_or_default() };
        saved = Some(SavedVocabulary::new(&vocabulary, &files, ids_by_text.clone()));
        if let Some(original) = original_pieces(reader, &vocabulary, &files.fast)? {
            vocabulary = original;
        }
        let added = special::add_tokens(&mut vocabulary, &ids_by_text, &files);
        reader.parsed("the list of added tokens", added);
        let special = special::keys(&vocabulary, &files);
        keys.set(key::MODEL, Value::text(vocabulary.model));
        vocabulary.into_keys(&mut keys);
        keys.0.extend(special.0);
        add_text_rules(&files, &mut keys);
    }
    template::read(reader, config, &mut keys)?;
    Ok((keys, saved))
}

/// Returns the SentencePiece model that `tokenizer.json` was made from, if it is at hand and still has the same
/// tokens. It has the scores that `tokenizer.json` lacks.
fn original_pieces(
    reader: &mut SideFileReader,
    vocabulary: &TokenList,
    fast: &FastTokenizer,
) -> Result<Option<TokenList>> {
    if !fast.is_read() || vocabulary.model != model::SENTENCEPIECE {
        return Ok(None);
    }
    let original = read_sentencepiece(reader, SENTENCEPIECE)?;
    let added = fast.added_tokens.iter().map(|token| token.id).collect();
    Ok(original.filter(|original| original.is_origin_of(vocabulary, &added)))
}

fn slow_vocabulary(reader: &mut SideFileReader) -> Result<Option<TokenList>> {
    if let Some(vocabulary) = read_sentencepiece(reader, SENTENCEPIECE)? {
        return Ok(Some(vocabulary));
    }
    if let Some(vocabulary) = read_sentencepiece(reader, "spiece.model")? {
        return Ok(Some(TokenList { model: model::UNIGRAM, ..vocabulary }));
    }
    if let Some(merges) = reader.text("merges.txt")? {
        let Some(tokens) = reader.json::<fast::FastVocabulary>("vocab.json")? else { return Ok(None) };
        let merges =
            merges.strip_prefix('#').map_or(&*merges, |rest| rest.split_once('\n').unwrap_or_default().1);
        let merges = Array::of_texts(merges.lines().filter(|line| !line.is_empty()));
        return Ok(Some(TokenList { merges: Some(merges), ..TokenList::new(model::BYTE_PAIRS, tokens.0) }));
    }
    let Some(lines) = reader.text("vocab.txt")? else { return Ok(None) };
    let tokens = lines.lines().take(MOST_TOKENS).map(|line| Some(Token::normal(line)));
    Ok(Some(TokenList::new(model::WORD_PIECES, tokens.collect())))
}

fn read_sentencepiece(reader: &mut SideFileReader, path: &str) -> Result<Option<TokenList>> {
    let Some(source) = reader.open(path)? else { return Ok(None) };
    let copy = Source::memory(path, source.whole()?.into_owned());
    source.verify()?;
    Ok(reader.parsed(path, sentencepiece::parse(&copy)).flatten())
}

/// Adds the keys that say how text is changed before it is split and after it is decoded.
fn add_text_rules(files: &TokenizerFiles, keys: &mut Metadata) {
    let is_sentencepiece = keys.text(key::MODEL) == Some(model::SENTENCEPIECE);
    let by_rules = files.fast.adds_space().filter(|_| is_sentencepiece && keys.get(key::SCORES).is_none());
    if let Some(adds_space) = files.config["add_prefix_space"].as_bool().or(by_rules) {
        keys.set(key::ADD_SPACE, Value::flag(adds_space));
    }
    if let Some(cleans) = files.config["clean_up_tokenization_spaces"].as_bool() {
        keys.set(key::CLEAN_SPACES, Value::flag(cleans));
    }
    if files.fast.normalizers().any(|step| step["type"] == "NFC") {
        keys.set(key::NFC, Value::flag(true));
    }
    if let Some(scheme) = files.fast.pre_tokenizers().find_map(|step| step["prepend_scheme"].as_str()) {
        keys.set(key::PREPEND_SCHEME, Value::text(scheme));
    }
    if files.fast.is_read() {
        keys.set(key::NORMALIZER, Value::Json(files.fast.normalizer.clone()));
        keys.set(key::PRE_TOKENIZER, Value::Json(files.fast.pre_tokenizer.clone()));
    }
}
