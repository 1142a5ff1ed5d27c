//! A folder's tokenizer as `AutoTokenizer.from_pretrained` loads it.
//!
//! Most classes take only the vocabulary from the folder, and bring their own rules, which the atlas records.

mod added;
mod class;

use base64::Engine;
use foldhash::HashSet;
use serde_json::{Map, Value as Json, json};

use super::pipeline::{Merge, Pipeline, PipelineRules, Subword, canonical, merge_pairs};
use super::scope::TextScope;
use super::tokenizer::{BosAndEos, LoadedTokenizer, Tokenizer};
use crate::checkpoint::companions::tokenizer::{
    AddedToken, SPACE_MARK, SavedVocabulary, TokenKind, Training, key, steps,
};
use crate::error::{Result, bail, failure};
use crate::format::metadata::Value;
use crate::format::{Metadata, quotable};
use added::Added;
use class::Class;

const STAGES: [&str; 4] = ["normalizer", "pre_tokenizer", "decoder", "model"];
const CHARSMAP: &str = "precompiled_charsmap";

pub(super) struct FolderTokenizer<'a> {
    pub saved: &'a SavedVocabulary,
    pub class: &'static str,
    pub rules: PipelineRules,
    pub added: Vec<AddedToken>,
    /// False if `split_special_tokens` is set.
    pub reads_special: bool,
}

/// Loads a folder's tokenizer. `model_config` is `config.json`, and `config` is `tokenizer_config.json`.
pub(super) fn load<'a>(
    saved: &'a SavedVocabulary,
    model_config: &Json,
    config: &Json,
) -> Result<Tokenizer<'a>> {
    if let Some(version) = saved.rules["version"].as_str().filter(|&version| version != "1.0") {
        bail!("its tokenizer.json is of version {}, and transformers reads only 1.0", quotable(version));
    }
    // transformers patches the rules only of a model that an earlier release saved.
    let release = model_config["transformers_version"]
        .as_str()
        .and_then(|it| it.split('.').next()?.parse::<u32>().ok());
    if config["fix_mistral_regex"] == true && release.is_none_or(|release| release < 5) {
        bail!("what transformers does when `fix_mistral_regex` is set is not known");
    }
    let class = Class::of(model_config, config)?;
    if saved.training.is_some() && !class.keeps_sentencepiece_ids {
        bail!("{} renumbers the pieces of a SentencePiece model; save it with a tokenizer.json", class.name);
    }
    let charsmap = charsmap(saved);
    let of_class = class.rules(config, charsmap.is_some())?;
    let keeps_file = !of_class.contains_key("model");
    let added = Added::of(saved, config, &class, keeps_file);
    let rules = match &saved.training {
        _ if !keeps_file => class_rules(&of_class, saved, &added, charsmap, class.name)?,
        Some(training) => sentencepiece_rules(saved, training, charsmap),
        None if saved.rules.is_null() => {
            bail!("it has no tokenizer.json, and names no class that needs none")
        }
        None => STAGES.iter().map(|&stage| (stage, saved.rules[stage].clone())).collect(),
    };
    let frame = frame(&of_class, saved, config, &added)?;
    let reads_special = config["split_special_tokens"] != true;
    let loaded = FolderTokenizer {
        saved,
        class: class.name,
        rules: PipelineRules(rules),
        added: added.tokens,
        reads_special,
    };
    Ok(Tokenizer { frame, named_tokens: added.named, loader: LoadedTokenizer::Transformers(loaded) })
}

/// SentencePiece's compiled normalizer, in base 64.
fn charsmap(saved: &SavedVocabulary) -> Option<String> {
    match &saved.training {
        Some(training) => {
            (!training.charsmap.is_empty()).then(|| tokenizers::BASE64.encode(&training.charsmap))
        }
        None => {
            let normalizers = steps(&saved.rules["normalizer"], "normalizers");
            normalizers.iter().find_map(|step| step[CHARSMAP].as_str()).map(Into::into)
        }
    }
}

/// The rules of a class, with this folder's unknown token and compiled normalizer filled in.
fn class_rules(
    of_class: &Map<String, Json>,
    saved: &SavedVocabulary,
    added: &Added,
    charsmap: Option<String>,
    class: &str,
) -> Result<Json> {
    let mut rules: Json = STAGES.iter().map(|&stage| (stage, of_class[stage].clone())).collect();
    let (wanted, found) = (&of_class["model"]["type"], &saved.rules["model"]["type"]);
    if !found.is_null() && found != wanted {
        bail!("{class} is a {wanted} tokenizer, and its tokenizer.json is not");
    }
    let unknown = added.named.get("unk_token");
    // transformers only fails on an unknown token that is not in the vocabulary once a text needs it.
    let is_present = |text: &&String| saved.tokens.texts().any(|token| token == text.as_bytes());
    if rules["model"]["unk_token"].is_string() {
        rules["model"]["unk_token"] = unknown.filter(is_present).cloned().into();
    }
    if wanted == "Unigram" && rules["model"].get("unk_id").is_none() {
        rules["model"]["unk_id"] = unknown.and_then(|text| added.id_of(text)).into();
    }
    fill_charsmap(&mut rules["normalizer"], &charsmap.into());
    Ok(rules)
}

fn fill_charsmap(normalizer: &mut Json, charsmap: &Json) {
    if let Some(empty) = normalizer.get_mut(CHARSMAP) {
        empty.clone_from(charsmap);
    }
    for step in normalizer.get_mut("normalizers").and_then(Json::as_array_mut).into_iter().flatten() {
        fill_charsmap(step, charsmap);
    }
}

/// The rules that transformers makes of a SentencePiece model where no class brings any.
fn sentencepiece_rules(saved: &SavedVocabulary, training: &Training, charsmap: Option<String>) -> Json {
    let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let compiled = charsmap.map(|charsmap| json!({"type": "Precompiled", CHARSMAP: charsmap}));
    let normalizers: Vec<Json> = compiled.into_iter().chain([replace(" ", SPACE_MARK)]).collect();
    let decoders = [replace(SPACE_MARK, " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
    let unknown =
        training.unusual_pieces.iter().find(|(_, kind)| *kind == TokenKind::Unknown).map(|&(id, _)| id);
    let mut model = match training.algorithm {
        "unigram" => json!({"type": "Unigram", "unk_id": unknown}),
        _ => {
            json!({"type": "BPE", "unk_token": unknown.and_then(|id| saved.tokens.text(id)), "fuse_unk": true})
        }
    };
    model["byte_fallback"] = training.byte_fallback.into();
    json!({
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": null,
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": model,
    })
}

/// Returns the tokens that are put before and after every text.
fn frame(
    of_class: &Map<String, Json>,
    saved: &SavedVocabulary,
    config: &Json,
    added: &Added,
) -> Result<BosAndEos> {
    if !of_class["frame"].is_null() {
        return class_frame(&of_class["frame"], saved, added);
    }
    if !saved.rules["post_processor"].is_null() {
        return post_processor_frame(&saved.rules["post_processor"]);
    }
    // transformers ignores these two settings where there is a `tokenizer.json`.
    let settings = ["add_bos_token", "add_eos_token"].map(|setting| config[setting].as_bool());
    if !saved.rules.is_null() || settings == [None, None] {
        return class_frame(&of_class["default_frame"], saved, added);
    }
    let ids = |is_added: Option<bool>, role: &str| {
        added.named.get(role).filter(|_| is_added == Some(true)).and_then(|text| added.id_of(text))
    };
    let (before, after) = (ids(settings[0], "bos_token"), ids(settings[1], "eos_token"));
    Ok(BosAndEos { before: before.into_iter().collect(), after: after.into_iter().collect() })
}

/// Resolves a class's `frame` to ids. It is two lists of tokens, for before and after the text, each token given by its
/// `role`, its `text` or its `id`.
fn class_frame(frame: &Json, saved: &SavedVocabulary, added: &Added) -> Result<BosAndEos> {
    let id = |token: &Json| {
        let in_role = token["role"].as_str().and_then(|role| added.named.get(role));
        let by_text = in_role.map(String::as_str).or(token["text"].as_str()).and_then(|text| {
            let in_vocabulary = || saved.tokens.texts().position(|own| own == text.as_bytes());
            added.id_of(text).or_else(|| in_vocabulary().map(|id| id as u32))
        });
        let id = by_text.or(token["id"].as_u64().map(|id| id as u32));
        id.ok_or_else(|| failure!("its class puts a token around every text that it lacks: {token}"))
    };
    let ids = |tokens: &Json| tokens.as_array().into_iter().flatten().map(id).collect::<Result<_>>();
    Ok(BosAndEos { before: ids(&frame[0])?, after: ids(&frame[1])? })
}

fn post_processor_frame(post_processor: &Json) -> Result<BosAndEos> {
    let file = canonical(json!({"post_processor": post_processor, "model": {}}))?;
    let parts = file["post_processor"]["single"].as_array().map_or(&[][..], Vec::as_slice);
    let text_at = parts.iter().position(|part| part.get("seq").is_some()).unwrap_or(parts.len());
    let ids = |parts: &[Json]| {
        let ids = parts.iter().filter_map(|part| part["ids"].as_array()).flatten();
        ids.filter_map(|id| id.as_u64()?.try_into().ok()).collect()
    };
    Ok(BosAndEos { before: ids(&parts[..text_at]), after: ids(&parts[text_at..]) })
}

impl FolderTokenizer<'_> {
    pub fn pipeline(&self, scope: TextScope) -> Result<Pipeline> {
        let saved = self.saved;
        let pieces = || {
            saved.tokens.texts().enumerate().filter_map(|(id, text)| {
                let text = str::from_utf8(text).ok().filter(|text| !text.is_empty())?;
                Some(Subword {
                    id: id as u32,
                    text: text.into(),
                    score: saved.scores.get(id).copied().unwrap_or(0.0),
                })
            })
        };
        let merges = match &saved.merges {
            Some(merges) => merge_pairs(merges.texts()).collect(),
            None if self.rules.0["model"]["type"] == "BPE" => merges_by_id(saved),
            None => Vec::new(),
        };
        Pipeline::new(&self.rules, pieces(), merges.into_iter(), &self.added, scope)
    }

    pub fn settings(&self) -> Metadata {
        let rules = &self.rules.0;
        // An option that is left out, off or empty means the same.
        let is_set = |value: &Json| !value.is_null() && *value != false && *value != "";
        let options = rules["model"].as_object().into_iter().flatten().filter(|(_, value)| is_set(value));
        let mut settings = Metadata::default();
        for (key, value) in [
            (key::NORMALIZER, rules["normalizer"].clone()),
            (key::PRE_TOKENIZER, rules["pre_tokenizer"].clone()),
            ("tokenizer.model", options.map(|(name, value)| (name, value.clone())).collect()),
            ("tokenizer.split_special_tokens", (!self.reads_special).into()),
            ("tokenizer.added_token_rules", self.added_token_rules()),
            ("tokenizer.decoder", rules["decoder"].clone()),
        ] {
            settings.set(key, Value::Json(value));
        }
        settings
    }

    /// For each flag of added tokens, the tokens that have it.
    fn added_token_rules(&self) -> Json {
        let with = |flag: fn(&AddedToken) -> bool| -> Vec<&str> {
            self.added.iter().filter(|token| flag(token)).map(|token| &*token.content).collect()
        };
        json!({
            "lstrip": with(|token| token.lstrip),
            "rstrip": with(|token| token.rstrip),
            "single_word": with(|token| token.single_word),
            "normalized": with(|token| token.normalized == Some(true)),
            "special": with(|token| token.special),
        })
    }
}

/// Returns the merges that transformers derives for a vocabulary without any: every split of a token into two tokens,
/// in the order of the ids.
fn merges_by_id(saved: &SavedVocabulary) -> Vec<Merge<'_>> {
    let tokens = || saved.tokens.texts().filter_map(|text| str::from_utf8(text).ok());
    let known: HashSet<&str> = tokens().collect();
    let is_token = |text: &str| !text.is_empty() && known.contains(text);
    let splits = tokens().flat_map(|token| token.char_indices().map(|(at, _)| token.split_at(at)));
    splits
        .filter(|(left, right)| is_token(left) && is_token(right))
        .map(|(left, right)| (left.as_bytes(), right.as_bytes()))
        .collect()
}
