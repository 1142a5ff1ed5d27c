//! A GGUF's tokenizer as llama.cpp loads and runs it.

mod by_score;
pub(super) mod rules;
mod special;
pub(super) mod table;

use std::borrow::Cow;
use std::iter;

use foldhash::HashMap;
use serde_json::json;

use super::pipeline::{Pipeline, PipelineRules, Subword, merge_pairs};
use super::scope::{TextScope, TokenFilter};
use super::tokenizer::{BosAndEos, LoadedTokenizer, Tokenizer};
use crate::checkpoint::companions::tokenizer::{SPACE_MARK, Spelling, TokenKind, key, model};
use crate::error::{Result, bail, failure};
use crate::format::metadata::{Array, Value};
use crate::format::{Metadata, quotable};
use by_score::ByScore;
use special::{Fragment, SpecialToken};
use table::{PreTokenizer, TABLE, WordRules};

/// The kind of tokenizer that implies its pre-tokenizer, which has the same name.
const GEMMA_4: &str = "gemma4";

#[derive(Clone, Copy)]
enum Algorithm {
    /// SentencePiece's BPE.
    ByScore,
    BytePairs(&'static PreTokenizer, &'static WordRules),
    WordPieces,
    Unigram,
}

pub(super) struct GgufTokenizer<'a> {
    keys: &'a Metadata,
    tokens: &'a Array,
    algorithm: Algorithm,
    unknown: Option<u32>,
    /// The special tokens, longest first.
    pub special: Vec<SpecialToken>,
    /// The ids at which generation stops.
    pub ends: Vec<u32>,
}

pub(super) fn load(keys: &Metadata) -> Result<Tokenizer<'_>> {
    let (Some(tokens), Some(kind)) = (keys.array(key::TOKENS), keys.text(key::MODEL)) else {
        bail!("it has no tokenizer");
    };
    let algorithm = algorithm(keys, kind)?;
    let defaults = &TABLE.models[kind];
    let id = |key: &str, default: Option<u32>| {
        let exists = |id: &u64| *id < tokens.len() as u64;
        keys.number(key).filter(exists).or(default.map(u64::from).filter(exists)).map(|id| id as u32)
    };
    let (bos, eos) = (id(key::BOS, defaults.bos), id(key::EOS, defaults.eos));
    let flag = |key: &str, default: bool| keys.flag(key).unwrap_or(default);
    let (adds_first, adds_last, last) = match algorithm {
        Algorithm::ByScore => (flag(key::ADD_BOS, true), flag(key::ADD_EOS, false), eos),
        Algorithm::BytePairs(pre, _) => {
            (flag(key::ADD_BOS, pre.add_bos) || pre.is_gemma_4(), flag(key::ADD_EOS, false), eos)
        }
        Algorithm::WordPieces => (true, true, id(key::SEP, defaults.sep)),
        Algorithm::Unigram => (flag(key::ADD_BOS, false), flag(key::ADD_EOS, true), eos),
    };
    let added = |is_added: bool, id: Option<u32>, role: &str| match id {
        _ if !is_added => Ok(Vec::new()),
        Some(id) => Ok(vec![id]),
        None => Err(failure!("every text gets {role}, and it has no such token, on which llama.cpp aborts")),
    };
    let frame = BosAndEos { before: added(adds_first, bos, "BOS")?, after: added(adds_last, last, "EOS")? };

    let text = |id: Option<u32>| id.and_then(|id| tokens.text(id as usize)).unwrap_or_default().into_owned();
    let named_tokens = [("bos_token".into(), text(bos)), ("eos_token".into(), text(eos))].into();
    let special = special::special_tokens(keys, tokens);
    let ends = special::end_ids(keys, &special, eos);
    let loaded =
        GgufTokenizer { keys, tokens, algorithm, unknown: id(key::UNKNOWN, defaults.unk), special, ends };
    Ok(Tokenizer { frame, named_tokens, loader: LoadedTokenizer::LlamaCpp(loaded) })
}

fn algorithm(keys: &Metadata, kind: &str) -> Result<Algorithm> {
    let name = match kind {
        model::SENTENCEPIECE => return Ok(Algorithm::ByScore),
        model::WORD_PIECES => return Ok(Algorithm::WordPieces),
        model::UNIGRAM => return Ok(Algorithm::Unigram),
        model::BYTE_PAIRS => pre_name(keys),
        GEMMA_4 => GEMMA_4,
        _ => bail!("{} is `{}`, a kind of tokenizer that is not run here", key::MODEL, quotable(kind)),
    };
    let Some(pre) = TABLE.names.get(name) else {
        bail!("{} is `{}`, a pre-tokenizer that is not known", key::PRE, quotable(name));
    };
    match pre.word_rules() {
        Some(words) => Ok(Algorithm::BytePairs(pre, words)),
        None => {
            bail!("{} is `{name}`, for which llama.cpp has code of its own that is not run here", key::PRE)
        }
    }
}

/// The name of the pre-tokenizer that llama.cpp takes for byte pairs.
pub(super) fn pre_name(keys: &Metadata) -> &str {
    keys.text(key::PRE).filter(|name| !name.is_empty()).unwrap_or("default")
}

impl<'a> GgufTokenizer<'a> {
    pub fn ignores_merges(&self) -> bool {
        matches!(self.algorithm, Algorithm::BytePairs(pre, _) if pre.ignore_merges)
    }

    /// Whether llama.cpp adds BOS even if the file says not to.
    pub fn forces_bos(&self) -> bool {
        matches!(self.algorithm, Algorithm::BytePairs(pre, _) if pre.is_gemma_4())
    }

    /// Whether the tokens of a text spell it out exactly, if the vocabulary has a token for every byte.
    pub fn is_lossless(&self) -> bool {
        matches!(self.algorithm, Algorithm::ByScore | Algorithm::BytePairs(..))
    }

    fn spaces(&self) -> Spaces {
        match self.algorithm {
            Algorithm::ByScore if self.keys.flag(key::ADD_SPACE).unwrap_or(true) => Spaces::MarkedBeforeEach,
            Algorithm::ByScore => Spaces::Marked,
            Algorithm::BytePairs(pre, _) if pre.escape_whitespaces => {
                match self.keys.text(key::PREPEND_SCHEME) {
                    Some("first") => Spaces::MarkedBeforeFirst,
                    _ => Spaces::Marked,
                }
            }
            _ => Spaces::Kept,
        }
    }

    pub fn settings(&self) -> Metadata {
        let mut settings = Metadata::default();
        match self.algorithm {
            Algorithm::BytePairs(..) => settings.set(key::PRE, Value::text(pre_name(self.keys))),
            Algorithm::ByScore => {}
            _ => settings.set(key::NORMALIZER, Value::Json(self.rules().0["normalizer"].take())),
        }
        let adds_space = matches!(self.spaces(), Spaces::MarkedBeforeEach | Spaces::MarkedBeforeFirst);
        settings.set(key::ADD_SPACE, Value::flag(adds_space));
        let stripping = self.special.iter().filter(|token| token.lstrip || token.rstrip);
        let texts: Vec<&str> = stripping.map(|token| &*token.text).collect();
        settings.set("tokenizer.added_token_rules", Value::Json(json!({"strip": texts})));
        settings
    }

    fn rules(&self) -> PipelineRules {
        match self.algorithm {
            Algorithm::BytePairs(pre, words) => rules::byte_pairs(words, pre.ignore_merges),
            Algorithm::WordPieces => {
                let unknown = self.unknown.and_then(|id| self.tokens.text(id as usize)).unwrap_or_default();
                rules::word_pieces(self.keys, &word_piece(&unknown))
            }
            Algorithm::ByScore | Algorithm::Unigram => rules::unigram(self.keys, self.unknown),
        }
    }

    /// Returns the tokens that a word can be split into, spelled as the `tokenizers` library expects.
    fn pieces(&self) -> impl Iterator<Item = Subword<'a>> {
        let numbers =
            |key| self.keys.array(key).into_iter().flat_map(Array::numbers).chain(iter::repeat(0.0));
        let all = self.tokens.texts().zip(numbers(key::SCORES)).zip(numbers(key::TYPES)).zip(0..);
        all.filter_map(|(((text, score), kind), id)| {
            let text = str::from_utf8(text).ok().filter(|text| !text.is_empty())?;
            let mut piece = Subword { id, text: Cow::Borrowed(text), score: score as f32 };
            match (self.algorithm, TokenKind::from_id(kind as u64)) {
                (Algorithm::WordPieces, _) => piece.text = word_piece(text).into(),
                (Algorithm::Unigram, Some(TokenKind::UserDefined)) => piece.score = 0.0,
                (Algorithm::Unigram, Some(TokenKind::Control | TokenKind::Byte))
                    if Some(id) != self.unknown =>
                {
                    return None;
                }
                // Such a token was added as plain text, and would be taken for the one that spells the same bytes.
                (Algorithm::BytePairs(_, words), _) if words.byte_level && !Spelling::is_byte_level(text) => {
                    return None;
                }
                _ => {}
            }
            Some(piece)
        })
    }

    pub fn splitter(&self, scope: TextScope) -> Result<GgufSplitter> {
        let words = match (self.algorithm, scope) {
            (Algorithm::ByScore, TextScope::AnyText) => WordSplitter::ByScore(ByScore::new(self.pieces())),
            (Algorithm::ByScore, TextScope::Only(texts)) => {
                let mut filter = TokenFilter::new(texts.iter().copied(), Spelling::SpaceMarks);
                WordSplitter::ByScore(ByScore::new(
                    self.pieces().filter(|piece| filter.may_need(&piece.text)),
                ))
            }
            _ => {
                let merges = merge_pairs(self.keys.array(key::MERGES).into_iter().flat_map(Array::texts));
                WordSplitter::Library(Pipeline::new(&self.rules(), self.pieces(), merges, &[], scope)?)
            }
        };
        let mut line_breaks = HashMap::default();
        if matches!(self.algorithm, Algorithm::BytePairs(pre, _) if pre.is_gemma_4()) {
            let runs =
                self.tokens.texts().zip(0..).filter(|(text, _)| text.iter().all(|&byte| byte == b'\n'));
            line_breaks.extend(runs.map(|(text, id)| (text.len(), id)));
        }
        Ok(GgufSplitter { special: self.special.clone(), spaces: self.spaces(), line_breaks, words })
    }
}

/// Respells a WordPiece token for the `tokenizers` library. llama.cpp marks the pieces that start a word, and the
/// library those that continue one.
fn word_piece(text: &str) -> String {
    text.strip_prefix(SPACE_MARK).map_or_else(|| format!("{}{text}", rules::CONTINUES), Into::into)
}

/// What is done about spaces in the fragments between special tokens, before those are split.
#[derive(Clone, Copy, PartialEq)]
enum Spaces {
    Kept,
    /// They become SentencePiece's mark.
    Marked,
    /// One more mark is put before each fragment.
    MarkedBeforeEach,
    /// A text that starts with neither a space nor a special token gets a mark.
    MarkedBeforeFirst,
}

enum WordSplitter {
    ByScore(ByScore),
    Library(Pipeline),
}

pub(super) struct GgufSplitter {
    special: Vec<SpecialToken>,
    spaces: Spaces,
    /// The tokens that take a run of line breaks whole, by its length.
    line_breaks: HashMap<usize, u32>,
    words: WordSplitter,
}

impl GgufSplitter {
    /// Returns the ids of `text`, without adding BOS or EOS.
    pub fn split(&self, text: &str, reads_control: bool) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        for (place, fragment) in
            special::partition(text, &self.special, reads_control).into_iter().enumerate()
        {
            match fragment {
                Fragment::Token(id) => ids.push(id),
                Fragment::Text(text) => self.split_fragment(&self.marked(text, place == 0), &mut ids)?,
            }
        }
        Ok(ids)
    }

    fn marked<'t>(&self, text: &'t str, is_first: bool) -> Cow<'t, str> {
        let gets_mark = match self.spaces {
            Spaces::Kept => return text.into(),
            Spaces::Marked => false,
            Spaces::MarkedBeforeEach => true,
            Spaces::MarkedBeforeFirst => is_first && !text.starts_with([' ', '▁']),
        };
        [if gets_mark { " " } else { "" }, text].concat().replace(' ', SPACE_MARK).into()
    }

    fn split_fragment(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        match &self.words {
            WordSplitter::ByScore(model) => ids.extend(model.split(text)?),
            WordSplitter::Library(pipeline) if self.line_breaks.is_empty() => {
                ids.extend(pipeline.split(text, false)?)
            }
            WordSplitter::Library(pipeline) => {
                for run in text.as_bytes().chunk_by(|a, b| (*a == b'\n') == (*b == b'\n')) {
                    match self.line_breaks.get(&run.len()).filter(|_| run[0] == b'\n') {
                        Some(&id) => ids.push(id),
                        None => ids.extend(pipeline.split(&String::from_utf8_lossy(run), false)?),
                    }
                }
            }
        }
        Ok(())
    }
}
