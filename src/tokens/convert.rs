//! The tokenizer of a converted model: one token for each row of the embedding, and the keys under which
//! llama.cpp splits texts as transformers does. Whether it does is found out by running both.

use foldhash::HashMap;
use sha2::{Digest, Sha256};

use super::Vocabulary;
use super::llama_cpp::table::TABLE;
use super::llama_cpp::{self, rules};
use super::pipeline::Pipeline;
use super::probes::{self, Difficulty};
use super::scope::TextScope;
use super::tokenizer::{BosAndEos, LoadedTokenizer, Special, Splitter, Tokenizer};
use super::trial::{ProbeSet, Splits};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::{
    FILLER_SCORE, MOST_TOKENS, TokenKind, filler_text, key, model,
};
use crate::display::human;
use crate::error::{About, Result, bail};
use crate::format::Metadata;
use crate::format::metadata::{Array, Value};

/// The keys of a folder's tokenizer that are not copied as they are.
#[rustfmt::skip]
const REWORKED: &[&str] = &[
    key::TOKENS, key::TYPES, key::SCORES, key::MERGES, key::NORMALIZER, key::PRE_TOKENIZER,
    key::PIECE_ALGORITHM, key::PIECE_NORMALIZER,
];

/// The ids that transformers gives for each probe of a [`ProbeSet`].
pub(super) struct ExpectedIds {
    splitter: Splitter,
    pub splits: Splits,
    /// The pre-tokenizer that llama.cpp's converter names for this tokenizer, if it recognizes it.
    pub converters_name: Option<&'static str>,
}

impl ExpectedIds {
    pub fn new(tokenizer: &Tokenizer, trial: &ProbeSet) -> Result<Self> {
        let splitter = trial.splitter(tokenizer, &TABLE.check_text)?;
        // The converter hashes the list as Python prints it, which is how Rust does.
        let ids = format!("{:?}", splitter.split(&TABLE.check_text, Special::AddAndRead)?);
        let hash = human::joined(Sha256::digest(ids).iter().map(|byte| format!("{byte:02x}")), "");
        let converters_name = TABLE.names_by_hash.get(&hash).map(String::as_str);
        Ok(Self { splits: trial.split(&splitter)?, splitter, converters_name })
    }
}

/// Returns the `tokenizer.` keys for a GGUF of `architecture` whose embedding has `rows` rows.
///
/// This fails if llama.cpp would split ordinary texts otherwise than transformers. Where only rare ones would
/// come out differently, one of the `notes` gives such a text.
pub fn gguf_keys(
    source: &Checkpoint,
    architecture: &str,
    rows: usize,
    notes: &mut Vec<String>,
) -> Result<Metadata> {
    let own = source.tokenizer()?;
    let Some(vocabulary) = Vocabulary::of(own) else {
        bail!("its folder has no tokenizer.json or tokenizer.model; copy the tokenizer's files there");
    };
    let mut keys = vocabulary_keys(own, rows, notes)?;
    let tokenizer = Tokenizer::of(source).about("its tokenizer")?;
    add_frame(&tokenizer.frame, &mut keys)?;
    drop_ids_without_rows(&mut keys, rows)?;
    let is_sentencepiece_file =
        source.late()?.saved_tokenizer.as_ref().is_some_and(|saved| saved.training.is_some());
    // Given only a SentencePiece model, transformers behaves differently from SentencePiece itself. llama.cpp is closer
    // to the original, so it only has to match on the simple probes.
    let required = if is_sentencepiece_file { Difficulty::Simple } else { Difficulty::Ordinary };
    if let LoadedTokenizer::Transformers(loaded) = &tokenizer.loader
        && !is_sentencepiece_file
        && let Some(step) = loaded.rules.step_that_changes_text()
    {
        bail!(
            "llama.cpp does not have this step of its tokenizer: {}",
            human::truncate(&step.to_string(), 200)
        );
    }
    let conversion = KeySearch { tokenizer: &tokenizer, vocabulary: &vocabulary, rows, required };
    let difference = if own.text(key::MODEL) == Some(model::BYTE_PAIRS) {
        conversion.choose_pre_tokenizer(&mut keys)?
    } else {
        let stated = keys.flag(key::ADD_SPACE);
        conversion.choose_space(&mut keys)?;
        if is_sentencepiece_file {
            let has_none = TABLE.architectures_without_space.iter().any(|name| name == architecture);
            keys.set(key::ADD_SPACE, Value::flag(!has_none && stated.unwrap_or(true)));
        }
        let has_row = |id: &u32| (*id as usize) < rows;
        if let Some(id) =
            end_of_turn(architecture, rows).filter(|id| has_row(id) && keys.get(key::EOT).is_none())
        {
            keys.set(key::EOT, Value::u32(id));
        }
        conversion.easiest_difference(&keys)?
    };
    if let Some((_, example)) = difference {
        notes.push(format!("llama.cpp splits some texts otherwise than transformers: {example}"));
    }
    Ok(keys)
}

/// The difficulty and a description of the easiest probe that llama.cpp tokenizes differently, if there is one.
type EasiestDifference = Option<(Difficulty, String)>;

/// The search for keys under which llama.cpp does what a folder's tokenizer does.
struct KeySearch<'a> {
    tokenizer: &'a Tokenizer<'a>,
    vocabulary: &'a Vocabulary<'a>,
    rows: usize,
    /// The probes up to this difficulty must come out alike.
    required: Difficulty,
}

impl KeySearch<'_> {
    /// Runs the probes through the folder's tokenizer and through llama.cpp's with these `keys`.
    fn easiest_difference(&self, keys: &Metadata) -> Result<EasiestDifference> {
        let converted = llama_cpp::load(keys)?;
        let trial = ProbeSet::new(&[(self.tokenizer, self.vocabulary), (&converted, self.vocabulary)]);
        let (expected, found) = rayon::join(|| trial.run(self.tokenizer), || trial.run(&converted));
        let splits = [&expected.about("its tokenizer")?, &found?];
        let has_rows = |&place: &usize| splits[0][place].iter().all(|&id| (id as usize) < self.rows);
        Ok(trial.differing(splits).into_iter().find(has_rows).map(|place| {
            let example = trial.example(place, splits, [self.vocabulary; 2]);
            (trial.probes[place].difficulty, example.across_programs())
        }))
    }

    /// Sets `key` to the first of `values` under which the required probes come out alike. Returns what still differs.
    fn choose(
        &self,
        keys: &mut Metadata,
        key: &str,
        values: impl Iterator<Item = Value>,
    ) -> Result<EasiestDifference> {
        let mut first_failure = None;
        for value in values {
            keys.set(key, value);
            match self.easiest_difference(keys)? {
                Some((difficulty, example)) if difficulty <= self.required => {
                    _ = first_failure.get_or_insert(example)
                }
                harder => return Ok(harder),
            }
        }
        match first_failure {
            Some(example) => bail!("llama.cpp would not reproduce its tokenizer: {example}"),
            None => bail!("llama.cpp has no pre-tokenizer that splits words as its tokenizer does"),
        }
    }

    fn choose_space(&self, keys: &mut Metadata) -> Result<EasiestDifference> {
        keys.set(key::PRE, Value::text("default"));
        let likely = keys.flag(key::ADD_SPACE).unwrap_or(true);
        self.choose(keys, key::ADD_SPACE, [likely, !likely].into_iter().map(Value::flag))
    }

    /// Takes the converter's name if it has one, and otherwise a name that splits words in the same places.
    fn choose_pre_tokenizer(&self, keys: &mut Metadata) -> Result<EasiestDifference> {
        let trial = ProbeSet { probes: probes::fixed() };
        let reference = ExpectedIds::new(self.tokenizer, &trial).about("its tokenizer")?;
        let is_usable = |name: &&str| TABLE.names.get(*name).is_some_and(|pre| pre.word_rules().is_some());
        let converters = reference.converters_name.filter(is_usable);
        let alike = |up_to| self.names_that_split_alike(&reference, &trial, up_to);
        let names = converters.into_iter().chain(alike(Difficulty::Hard)).chain(alike(Difficulty::Ordinary));
        self.choose(keys, key::PRE, names.map(Value::text))
    }

    /// Returns the pre-tokenizers that end words where the reference does, on the probes up to the difficulty `up_to`.
    /// Of equivalent names, only the first is returned.
    fn names_that_split_alike(
        &self,
        reference: &ExpectedIds,
        trial: &ProbeSet,
        up_to: Difficulty,
    ) -> impl Iterator<Item = &'static str> {
        let word_ends = move |pipeline: &Pipeline| {
            let probes = trial.probes.iter().filter(|probe| probe.difficulty <= up_to);
            probes.map(|probe| pipeline.word_ends(&probe.text)).collect::<Result<Vec<_>>>().ok()
        };
        let wanted = reference.splitter.pipeline().and_then(word_ends);
        let mut names: Vec<&str> =
            TABLE.preferred_names.iter().chain(TABLE.names.keys()).map(String::as_str).collect();
        names.sort_by_key(|name| TABLE.names[*name].ignore_merges != self.tokenizer.ignores_merges());
        let mut tried = Vec::new();
        names.into_iter().filter(move |name| {
            let pre = &TABLE.names[*name];
            let Some(words) = pre.word_rules().filter(|words| words.byte_level) else { return false };
            if tried.contains(&(words, pre.ignore_merges)) {
                return false;
            }
            tried.push((words, pre.ignore_merges));
            let no_pieces = std::iter::empty();
            let pipeline = Pipeline::new(
                &rules::byte_pairs(words, false),
                no_pieces,
                std::iter::empty(),
                &[],
                TextScope::AnyText,
            );
            pipeline.is_ok_and(|pipeline| word_ends(&pipeline) == wanted)
        })
    }
}

/// Returns the folder's tokenizer keys, with the vocabulary cut or padded to `rows` tokens.
fn vocabulary_keys(own: &Metadata, rows: usize, notes: &mut Vec<String>) -> Result<Metadata> {
    let (Some(tokens), Some(kinds)) = (own.array(key::TOKENS), own.array(key::TYPES)) else {
        bail!("it has no tokenizer");
    };
    require_rows(tokens, kinds, rows, notes)?;
    let mut keys = Metadata(own.0.iter().filter(|(key, _)| !REWORKED.contains(&&**key)).cloned().collect());
    let texts = fitted(tokens.texts().map(Vec::from), rows, |id| filler_text(id).into_bytes());
    keys.set(key::TOKENS, Value::Array(Array::of_texts(texts)));
    let kinds = fitted(kinds.numbers().map(|kind| kind as i32), rows, |_| TokenKind::Unused as i32);
    keys.set(key::TYPES, Value::Array(Array::of_i32(kinds)));
    match (own.text(key::MODEL), own.get(key::MERGES)) {
        (Some(model::BYTE_PAIRS), Some(merges)) => keys.set(key::MERGES, merges.clone()),
        (Some(model::SENTENCEPIECE), _) => {
            require_bytes(tokens)?;
            let scores = fitted(scores(own, tokens).into_iter(), rows, |_| FILLER_SCORE);
            keys.set(key::SCORES, Value::Array(Array::of_f32(scores)));
        }
        _ => bail!("its tokenizer is neither byte-level BPE nor SentencePiece's BPE"),
    }
    Ok(keys)
}

/// Records the BOS and EOS tokens that every text gets. Both flags are always written, since llama.cpp's defaults vary.
fn add_frame(frame: &BosAndEos, keys: &mut Metadata) -> Result<()> {
    for (ids, flag_key, id_key) in
        [(&frame.before, key::ADD_BOS, key::BOS), (&frame.after, key::ADD_EOS, key::EOS)]
    {
        match ids[..] {
            [] => {}
            [id] => keys.set(id_key, Value::u32(id)),
            _ => bail!("its tokenizer puts several tokens at one end of every text, which llama.cpp cannot"),
        }
        keys.set(flag_key, Value::flag(!ids.is_empty()));
    }
    Ok(())
}

/// Returns exactly `rows` items: `items`, cut short or padded with `fill`.
fn fitted<T>(
    mut items: impl Iterator<Item = T>,
    rows: usize,
    fill: impl Fn(usize) -> T,
) -> impl Iterator<Item = T> {
    (0..rows).map(move |id| items.next().unwrap_or_else(|| fill(id)))
}

/// The token that llama.cpp's converter names as the end of a turn, for the first Gemma and for Code Llama.
fn end_of_turn(architecture: &str, rows: usize) -> Option<u32> {
    match (architecture, rows) {
        ("gemma", _) => Some(107),
        ("llama", 32016) => Some(32010),
        _ => None,
    }
}

/// Fails if an ordinary token has no row in the embedding. Added tokens without a row only get a note, since the model
/// never saw them.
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

/// Fails if the vocabulary has no byte tokens. llama.cpp falls back to them for unknown text, and aborts without them.
fn require_bytes(tokens: &Array) -> Result<()> {
    if !tokens.texts().any(|text| text == b"<0xE2>") {
        bail!("its SentencePiece tokenizer has no tokens for bytes, which llama.cpp needs");
    }
    Ok(())
}

/// Returns the score of each token. llama.cpp merges the pair whose result has the highest score, so without
/// SentencePiece's own scores they are derived from the order of the merges in `tokenizer.json`.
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
