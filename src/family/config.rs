//! A model's `config.json` as transformers takes it: the text model's part, with its family's defaults.

use serde_json::{Map, Value as Json};

use super::names::{is_embedding, is_head, is_in_stack, may_be_head, unwrapped};
use super::table::{Family, Head};
use super::tables;
use crate::checkpoint::Checkpoint;
use crate::format::{Format, gguf};

const TEXT: &str = "text_config";
pub(super) const TIED: &str = "tie_word_embeddings";

/// How the names of classes end: those that predict tokens, and those that do something else.
const PREDICTING: &[&str] = &["ForCausalLM", "LMHeadModel", "ForConditionalGeneration"];
const OTHER_TASKS: &[&str] =
    &["Model", "TextModel", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"];

pub(super) struct Config<'a> {
    /// The file as it is.
    pub file: &'a Json,
    /// Only where the settings and the tensors of this very class are known.
    pub family: Option<&'static Family>,
    /// The text model's own settings, over those of the whole, over the defaults.
    pub values: Map<String, Json>,
    pub defaults: Map<String, Json>,
}

/// One of the JSON objects in a family's table.
pub(super) fn table_object(text: &str) -> Map<String, Json> {
    serde_json::from_str(text).expect("a test parses every table")
}

impl<'a> Config<'a> {
    /// `None` without one, and for a GGUF, whose header is all that counts.
    pub fn of(checkpoint: &'a Checkpoint) -> Option<Self> {
        let file = checkpoint.config();
        let whole = file.as_object().filter(|_| checkpoint.format != Format::Gguf)?;
        let mut config = Self { file, family: None, values: whole.clone(), defaults: Map::new() };
        if let Some(Json::Object(text)) = config.values.remove(TEXT) {
            config.values.extend(text.into_iter().filter(|(key, value)| {
                // Old files repeat the settings of the whole here, as null.
                !(value.is_null() && whole.contains_key(key))
            }));
        }
        config.find_family();
        Some(config)
    }

    fn find_family(&mut self) {
        for family in tables::all() {
            for model_type in family.model_types {
                let task = self.class().map(|class| strip_start(class, model_type.class));
                let is_own_class =
                    task.is_none_or(|task| PREDICTING.contains(&task) || OTHER_TASKS.contains(&task));
                if is_own_class && model_type.names.contains(&self.model_type().unwrap_or_default()) {
                    self.family = Some(family);
                    self.defaults = table_object(model_type.defaults);
                }
            }
        }
    }

    pub fn model_type(&self) -> Option<&'a str> {
        self.file["model_type"].as_str()
    }

    pub fn class(&self) -> Option<&'a str> {
        self.file["architectures"][0].as_str()
    }

    pub fn get(&self, key: &str) -> &Json {
        self.values.get(key).or(self.defaults.get(key)).unwrap_or(&Json::Null)
    }

    /// Whether its class is one that has an output head.
    pub fn predicts_tokens(&self) -> bool {
        self.class().is_some_and(|class| PREDICTING.iter().any(|task| class.ends_with(task)))
    }

    /// Whether its class continues a text, and so embeds the tokens of its tokenizer.
    pub fn is_causal(&self) -> bool {
        self.class().is_some_and(|class| class.ends_with("ForCausalLM"))
    }

    /// `None` where nothing says, or where the whole and its text model disagree.
    pub fn is_tied(&self) -> Option<bool> {
        let tied = self.get(TIED).as_bool();
        if self.file[TIED].as_bool().is_some_and(|whole| Some(whole) != tied) {
            return None;
        }
        tied
    }
}

/// In any case, since the first Llama files have `LLaMAForCausalLM`.
fn strip_start<'a>(text: &'a str, start: &str) -> &'a str {
    match text.split_at_checked(start.len()) {
        Some((first, rest)) if first.eq_ignore_ascii_case(start) => rest,
        _ => text,
    }
}

/// Whether it is a model that transformers describes, rather than some tensors. This reads nothing.
pub fn is_transformers(checkpoint: &Checkpoint) -> bool {
    // A configuration that cannot be parsed is a fault of such a model, and must not make it pass for tensors.
    let has_broken_config = checkpoint.config().is_null() && checkpoint.has_broken_config();
    let Some(config) = Config::of(checkpoint) else {
        return has_broken_config && checkpoint.has_standard_name();
    };
    if config.model_type().is_none() && config.class().is_none() {
        return false;
    }
    let has_end = |is_end: fn(&str) -> bool| checkpoint.entries.iter().any(|entry| is_end(&entry.name));
    let has_layers = checkpoint.entries.len() > 2;
    checkpoint.has_standard_name() || has_layers && (has_end(is_embedding) || has_end(is_head))
}

/// Whether its configuration has the embedding serve as the output head. `None` where it does not say.
pub fn head_is_tied(checkpoint: &Checkpoint) -> Option<bool> {
    Config::of(checkpoint)?.is_tied()
}

/// Whether its embedding serves as its head too, when it is loaded as `class`, or else as its own class.
pub fn has_tied_head(checkpoint: &Checkpoint, class: Option<&str>) -> bool {
    /// These have a head over the tokens too.
    const FILLING_OR_TRANSLATING: &[&str] =
        &["ForMaskedLM", "ForPreTraining", "MTModel", "ForSpeechToText", "ForTextToText"];
    let Some(config) = Config::of(checkpoint) else { return false };
    let has_head =
        |class: &str| PREDICTING.iter().chain(FILLING_OR_TRANSLATING).any(|task| class.ends_with(task));
    let lacks_head = !checkpoint.entries.iter().any(|entry| may_be_head(&entry.name));
    let may_have_head = class.or(config.class()).map_or(config.model_type().is_some(), has_head);
    // Before version 5, transformers saved the setting only where it was false.
    may_have_head && config.is_tied().unwrap_or(lacks_head)
}

/// Whether it has one embedding for an encoder and a decoder, even if only one of them was saved.
pub fn halves_share_embedding(checkpoint: &Checkpoint) -> bool {
    let has_shared = || checkpoint.entries.iter().any(|entry| unwrapped(&entry.name) == "shared.weight");
    Config::of(checkpoint).is_some_and(|config| *config.get("is_encoder_decoder") == true || has_shared())
}

/// Whether transformers gives its encoder and its decoder the shared embedding, where its file has none for them.
pub fn has_tied_halves(checkpoint: &Checkpoint) -> bool {
    /// In these the setting concerns the head alone.
    const ALWAYS_TIED: &[&str] = &["t5", "mt5", "umt5", "longt5", "pop2piano", "udop"];
    let Some(config) = Config::of(checkpoint) else { return false };
    let is_always_tied = config.model_type().is_some_and(|own| ALWAYS_TIED.contains(&own));
    halves_share_embedding(checkpoint) && (is_always_tied || config.is_tied() != Some(false))
}

/// The names of its matrices outside the numbered layers that have a row for each token, whatever they are called.
pub fn token_tables(checkpoint: &Checkpoint) -> Vec<&str> {
    let tokens = Config::of(checkpoint).and_then(|config| config.get("vocab_size").as_u64());
    let mut names = Vec::new();
    for entry in &checkpoint.entries {
        if let [rows, _] = entry.shape[..]
            && Some(rows) == tokens
            && !is_in_stack(&entry.name)
        {
            names.push(&*entry.name);
        }
    }
    names
}

/// Whether llama.cpp is known to use an `output.weight` in the architecture of this GGUF.
pub fn gguf_may_have_head(checkpoint: &Checkpoint) -> bool {
    let family = checkpoint.metadata.text(gguf::ARCHITECTURE).and_then(tables::by_architecture);
    family.is_some_and(|family| family.head != Head::Refused)
}
