//! transformers' tokenizer classes: which one loads a folder, and what it puts in place of the folder's rules.

use std::sync::LazyLock;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json};

use crate::checkpoint::companions::tokenizer::AddedToken;
use crate::error::{Result, bail};
use crate::format::{json, quotable};

/// The class that runs `tokenizer.json` as it is.
const GENERAL: &str = "TokenizersBackend";
/// The switch that is on if the folder has SentencePiece's compiled normalizer.
const HAS_CHARSMAP: &str = "has_charsmap";

#[derive(Deserialize)]
struct ClassTable<'a> {
    /// The class that each `model_type` has by default.
    #[serde(borrow)]
    model_types: HashMap<&'a str, &'a str>,
    /// The model types whose default class is taken even if the folder names another.
    distrusted_model_types: Vec<&'a str>,
    aliases: HashMap<&'a str, &'a str>,
    /// Null for a class that cannot be run without Python.
    classes: HashMap<&'a str, &'a RawValue>,
}

static TABLE: LazyLock<ClassTable> = LazyLock::new(|| {
    let text = include_str!("../../../assets/atlas/tokenizers-transformers.json");
    serde_json::from_str(text).expect("the generated table is valid")
});

#[derive(Deserialize)]
pub(super) struct Class {
    #[serde(skip)]
    pub name: &'static str,
    /// The stages that it replaces, and its `frame` or else its `default_frame`.
    rules: Map<String, Json>,
    /// The settings that choose among the `variants` by being true or false.
    switches: Vec<String>,
    variants: Vec<Variant>,
    /// The settings that change its rules in ways that are not recorded.
    other_settings: Vec<String>,
    /// The special token that it takes for each role where the folder names none.
    pub tokens: Map<String, Json>,
    /// Whether it takes the pieces of a lone SentencePiece model as they are.
    pub keeps_sentencepiece_ids: bool,
}

#[derive(Deserialize)]
struct Variant {
    when: Vec<Map<String, Json>>,
    rules: Map<String, Json>,
}

impl Class {
    /// The class that `AutoTokenizer` chooses when it may not run a folder's own code.
    pub fn of(model_config: &Json, config: &Json) -> Result<Self> {
        let name = chosen_name(model_config, config);
        let name = TABLE.aliases.get(name).copied().unwrap_or(name);
        let (&name, entry) = TABLE
            .classes
            .get_key_value(name)
            .or(TABLE.classes.get_key_value(GENERAL))
            .expect("it is in the table");
        match json::parse::<Option<Self>>(entry.get())? {
            Some(class) => Ok(Self { name, ..class }),
            None => {
                bail!("transformers splits its text with the Python code of {name}, which is not run here")
            }
        }
    }

    /// Returns the class's rules under the settings of `config`, which is `tokenizer_config.json`.
    pub fn rules(&self, config: &Json, has_charsmap: bool) -> Result<Map<String, Json>> {
        if let Some(setting) = self.other_settings.iter().find(|setting| !config[setting].is_null()) {
            let value = config[setting].to_string();
            bail!("what {} does when `{setting}` is {} is not known", self.name, quotable(&value));
        }
        let value = |switch: &str| match switch {
            HAS_CHARSMAP => has_charsmap.then_some(true),
            _ => config[switch].as_bool(),
        };
        let chosen: Map<String, Json> =
            self.switches.iter().filter_map(|switch| Some((switch.clone(), value(switch)?.into()))).collect();
        let mut rules = self.rules.clone();
        if let Some(variant) = self.variants.iter().find(|variant| variant.when.contains(&chosen)) {
            rules.extend(variant.rules.clone());
        }
        Ok(rules)
    }

    /// The special token `content` in `role`, with the flags that this class gives a token in that role.
    pub fn special_token(&self, role: &str, content: &str) -> AddedToken {
        let usual = self.tokens.get(role).and_then(|token| AddedToken::deserialize(token).ok());
        AddedToken { content: content.into(), special: true, ..usual.unwrap_or_default() }
    }
}

fn chosen_name<'a>(model_config: &'a Json, config: &'a Json) -> &'a str {
    let named = config["tokenizer_class"].as_str().or(model_config["tokenizer_class"].as_str());
    let named = named.map(|name| name.strip_suffix("Fast").unwrap_or(name));
    let model_type = model_config["model_type"].as_str().unwrap_or_default();
    let (Some(named), Some(&usual)) = (named, TABLE.model_types.get(model_type)) else {
        return named.or(TABLE.model_types.get(model_type).copied()).unwrap_or(GENERAL);
    };
    let has_own_code = !config["auto_map"].is_null();
    let is_general = TABLE.aliases.get(usual).copied().unwrap_or(usual) == GENERAL;
    let is_distrusted = [model_type, model_config["model_name"].as_str().unwrap_or_default()]
        .iter()
        .any(|name| TABLE.distrusted_model_types.contains(name));
    if !has_own_code && (is_general || is_distrusted) { usual } else { named }
}
