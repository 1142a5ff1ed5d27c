//! A tokenizer of the `tokenizers` library, built from rules in the form of `tokenizer.json` and a vocabulary.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use foldhash::HashMap;
use serde::ser::{Serialize, Serializer};
use serde_json::{Value as Json, json};
use tokenizers::decoders::Decode;
use tokenizers::normalizers::NFC;
use tokenizers::pipeline::{Normalize, PreTokenize};
use tokenizers::{DecodeOptions, EncodeOptions};

use super::scope::{TextScope, TokenFilter};
use crate::checkpoint::companions::tokenizer::{AddedToken, SPACE_MARK, Spelling, steps};
use crate::display::human;
use crate::error::{About, Result, bail, failure};
use crate::limits;

/// A token of the vocabulary that the model splits words into.
pub(super) struct Subword<'a> {
    pub id: u32,
    pub text: Cow<'a, str>,
    pub score: f32,
}

/// The `normalizer`, `pre_tokenizer`, `decoder` and `model` of a `tokenizer.json`, without the model's lists.
#[derive(Clone, PartialEq)]
pub(super) struct PipelineRules(pub Json);

impl PipelineRules {
    pub fn normalizers(&self) -> Vec<&Json> {
        steps(&self.0["normalizer"], "normalizers")
    }

    pub fn is_byte_level(&self) -> bool {
        steps(&self.0["pre_tokenizer"], "pretokenizers").iter().any(|step| step["type"] == "ByteLevel")
    }

    /// The first normalizer that does more than mark spaces and compose characters.
    pub fn step_that_changes_text(&self) -> Option<&Json> {
        let keeps_text = |step: &Json| match step["type"].as_str() {
            Some("NFC") => true,
            Some("Prepend") => step["prepend"] == SPACE_MARK,
            Some("Replace") => step["pattern"]["String"] == " " && step["content"] == SPACE_MARK,
            _ => false,
        };
        self.normalizers().into_iter().find(|step| !keeps_text(step))
    }

    /// Whether this is BPE on the text as it is, apart from marking spaces and composing characters.
    pub fn merges_plain_text(&self) -> bool {
        let marks_otherwise = |step: &&Json| step["type"] == "Metaspace" && step["replacement"] != SPACE_MARK;
        let model = &self.0["model"];
        let has_affix = |name| model[name].as_str().is_some_and(|affix: &str| !affix.is_empty());
        model["type"] == "BPE"
            && self.step_that_changes_text().is_none()
            && !steps(&self.0["pre_tokenizer"], "pretokenizers").iter().any(marks_otherwise)
            && !has_affix("continuing_subword_prefix")
            && !has_affix("end_of_word_suffix")
    }

    /// Returns the token filter for `scope`, or `None` if it allows any text or these rules can produce tokens that do
    /// not occur in the text.
    fn filter(&self, scope: TextScope) -> Option<TokenFilter> {
        let TextScope::Only(texts) = scope else { return None };
        let changes_bytes =
            self.is_byte_level() && self.normalizers().iter().any(|step| step["type"] != "NFC");
        if !self.merges_plain_text() || changes_bytes {
            return None;
        }
        let composed: Vec<Cow<str>> = texts.iter().filter_map(|text| NFC.normalize(text).ok()).collect();
        let changed = composed.iter().filter(|text| matches!(text, Cow::Owned(_))).map(|text| &**text);
        let spelling = if self.is_byte_level() { Spelling::ByteLevel } else { Spelling::SpaceMarks };
        Some(TokenFilter::new(texts.iter().copied().chain(changed), spelling))
    }

    /// Fails if the rules could grow a text beyond the limit. Each replacement multiplies its length, so a few could
    /// fill the memory.
    fn require_bounded(&self) -> Result<()> {
        let growth = |step: &Json| {
            let length = |text: &Json| text.as_str().map_or(0, str::len);
            (length(&step["content"]) + length(&step["prepend"]))
                .div_ceil(length(&step["pattern"]["String"]).max(1))
        };
        let decoders = steps(&self.0["decoder"], "decoders");
        let all = self.normalizers().into_iter().chain(decoders);
        if all.map(|step| growth(step).max(1)).fold(1, usize::saturating_mul) > limits::NORMALIZER_GROWTH {
            bail!("its rules could make a text more than {} times longer", limits::NORMALIZER_GROWTH);
        }
        Ok(())
    }
}

/// Converts `file`, a `tokenizer.json` of version 1.0, to the form that the library reads.
pub(super) fn canonical(mut file: Json) -> Result<Json> {
    tokenizers::canonicalize_value(&mut file).map_err(|cause| failure!("{cause}"))?;
    Ok(file)
}

/// The two tokens that a merge joins.
pub(super) type Merge<'a> = (&'a [u8], &'a [u8]);

pub(super) struct Pipeline {
    tokenizer: tokenizers::Tokenizer,
    /// The model's id for each of the library's, which numbers only the tokens that it was given.
    ids: Vec<u32>,
}

impl Pipeline {
    /// Builds the tokenizer. A merge that names a token which is not among the `pieces` is left out.
    pub fn new<'a>(
        rules: &PipelineRules,
        pieces: impl Iterator<Item = Subword<'a>>,
        merges: impl Iterator<Item = Merge<'a>>,
        added: &[AddedToken],
        scope: TextScope,
    ) -> Result<Self> {
        rules.require_bounded()?;
        let mut filter = rules.filter(scope);
        let unknown = rules.0["model"]["unk_token"].as_str();
        let is_needed = |piece: &Subword| {
            filter.as_mut().is_none_or(|filter| filter.may_need(&piece.text)) || Some(&*piece.text) == unknown
        };
        let pieces: Vec<Subword> = pieces.filter(is_needed).collect();
        let file = file_text(rules, &pieces, merges, added)?;
        let tokenizer =
            guarded(|| tokenizers::from_json(&file)).about("the tokenizers library refuses it")?;

        let mut ids: Vec<u32> = pieces.iter().map(|piece| piece.id).collect();
        let added_ids: HashMap<&str, usize> = added.iter().map(|token| (&*token.content, token.id)).collect();
        for (own_id, token) in tokenizer.get_added_vocabulary().get_added_tokens_decoder() {
            ids.resize(ids.len().max(own_id as usize + 1), 0);
            if let Some(&id) = added_ids.get(&*token.content) {
                ids[own_id as usize] = id as u32;
            }
        }
        Ok(Self { tokenizer, ids })
    }

    fn own_ids(&self, text: &str, reads_special: bool) -> Result<Vec<u32>> {
        let options = EncodeOptions::no_specials().with_encode_special_tokens(!reads_special);
        let mut tokens = Vec::new();
        guarded(|| self.tokenizer.encode_into(text, &options, &mut tokens))?;
        Ok(tokens.into_iter().map(u32::from).collect())
    }

    /// Returns the ids of `text`, without adding BOS or EOS.
    pub fn split(&self, text: &str, reads_special: bool) -> Result<Vec<u32>> {
        let own_ids = self.own_ids(text, reads_special)?;
        Ok(own_ids.into_iter().filter_map(|id| self.ids.get(id as usize).copied()).collect())
    }

    /// Encodes `text`, decodes the tokens again, and returns the result.
    pub fn round_trip(&self, text: &str) -> Result<String> {
        // `Tokenizer::decode` would pass over a missing or wrong decoder of a byte-level model.
        let tokens =
            self.tokenizer.decode_tokens(&self.own_ids(text, true)?, &DecodeOptions::keep_specials());
        match self.tokenizer.get_decoder() {
            Some(decoder) => guarded(|| decoder.decode(tokens)),
            None => Ok(tokens.join(" ")),
        }
    }

    /// The offsets at which the pre-tokenizer ends the words of `text`.
    pub fn word_ends(&self, text: &str) -> Result<Vec<u32>> {
        let mut words = Vec::new();
        guarded(|| {
            self.tokenizer.get_pre_tokenizer().pre_tokenize(text, &mut Default::default(), &mut words)
        })?;
        Ok(words.iter().map(|word| word.end).collect())
    }
}

/// Calls into the library and turns a panic into an error. The library has assertions that a damaged vocabulary can
/// fail.
fn guarded<T>(work: impl FnOnce() -> tokenizers::Result<T>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(outcome) => outcome.map_err(|cause| failure!("{}", human::truncate(&cause.to_string(), 200))),
        Err(_) => bail!("the tokenizers library fails on it"),
    }
}

/// Returns the text of a complete `tokenizer.json`, in which the id of each of the `pieces` is its position.
fn file_text<'a>(
    rules: &PipelineRules,
    pieces: &[Subword],
    merges: impl Iterator<Item = Merge<'a>>,
    added: &[AddedToken],
) -> Result<String> {
    let mut file = rules.0.clone();
    avoid_wrong_digit_groups(&mut file["pre_tokenizer"]);
    let with_all_flags = |token: &AddedToken| AddedToken {
        normalized: Some(token.normalized.unwrap_or(!token.special)),
        ..token.clone()
    };
    file["added_tokens"] = json!(added.iter().map(with_all_flags).collect::<Vec<_>>());
    file["model"]["vocab"] = json!({});
    let mut file = canonical(file)?;
    let mut options = file.as_object_mut().and_then(|file| file.remove("model")).unwrap_or_default();
    options.as_object_mut().map(|options| options.remove("vocab"));
    if let Some(id) = options["unk_id"].as_u64() {
        options["unk_id"] = pieces.iter().position(|piece| u64::from(piece.id) == id).into();
    }

    let texts: HashMap<&[u8], &str> =
        pieces.iter().map(|piece| (piece.text.as_bytes(), &*piece.text)).collect();
    let prefix = options["continuing_subword_prefix"].as_str().unwrap_or_default();
    let mut product = Vec::new();
    let usable = |merge: Merge| {
        join_merge(merge, prefix, &mut product);
        texts.get(&*product)?;
        Some((*texts.get(merge.0)?, *texts.get(merge.1)?))
    };
    let merges = merges.filter_map(usable).collect();
    let vocab = Vocab { pieces, has_scores: options["type"] == "Unigram" };
    let file = TokenizerFile { rules: &file, model: SubwordModel { options: &options, vocab, merges } };
    serde_json::to_string(&file).map_err(|cause| failure!("{cause}"))
}

/// The library's fast splitter for GPT-4's pattern groups digits in threes even where a variant of that pattern
/// asks for pairs or whole numbers. In brackets, the pattern goes to the regex engine instead.
fn avoid_wrong_digit_groups(pre_tokenizer: &mut Json) {
    for step in pre_tokenizer.get_mut("pretokenizers").and_then(Json::as_array_mut).into_iter().flatten() {
        avoid_wrong_digit_groups(step);
    }
    if let Some(Json::String(pattern)) = pre_tokenizer.pointer_mut("/pattern/Regex")
        && [r"\p{L}+|\p{N}+|", r"\p{L}+|\p{N}{1,2}|"].iter().any(|digits| pattern.contains(digits))
    {
        *pattern = format!("(?:{pattern})");
    }
}

#[derive(serde::Serialize)]
struct TokenizerFile<'a> {
    #[serde(flatten)]
    rules: &'a Json,
    model: SubwordModel<'a>,
}

#[derive(serde::Serialize)]
struct SubwordModel<'a> {
    #[serde(flatten)]
    options: &'a Json,
    vocab: Vocab<'a>,
    merges: Vec<(&'a str, &'a str)>,
}

struct Vocab<'a> {
    pieces: &'a [Subword<'a>],
    has_scores: bool,
}

impl Serialize for Vocab<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.has_scores {
            serializer.collect_seq(self.pieces.iter().map(|piece| (&piece.text, f64::from(piece.score))))
        } else {
            serializer.collect_map(self.pieces.iter().map(|piece| &piece.text).zip(0_u32..))
        }
    }
}

/// Splits each merge of the form `left right` into its two parts. The left part may itself be a space.
pub(super) fn merge_pairs<'a>(merges: impl Iterator<Item = &'a [u8]>) -> impl Iterator<Item = Merge<'a>> {
    merges.filter_map(|merge| {
        let space = 1 + merge.iter().skip(1).position(|&byte| byte == b' ')?;
        Some((&merge[..space], &merge[space + 1..]))
    })
}

/// Sets `product` to the token that `merge` makes. `prefix` is the mark of a token that continues a word.
pub(super) fn join_merge((left, right): Merge, prefix: &str, product: &mut Vec<u8>) {
    // Comparing with an empty prefix reads at a dangling address, which is very slow with AVX-512.
    let bare = if prefix.is_empty() { None } else { right.strip_prefix(prefix.as_bytes()) };
    product.clear();
    product.extend_from_slice(left);
    product.extend_from_slice(bare.unwrap_or(right));
}
