//! An adapter's settings: how much each product counts, and whether the method is one that is applied here.

use regex::bytes::{RegexSet, RegexSetBuilder};
use serde_json::{Map, Value};

use super::layer::AdaptedLayer;
use super::naming::{GGUF_ALPHA, PEFT_PREFIX, PartRole};
use super::targets::Targets;
use crate::checkpoint::Checkpoint;
use crate::description::Place;
use crate::error::{Result, bail, failure};
use crate::format::{Code, quotable};
use crate::{assessment, limits};

/// diffusers keeps PEFT's settings here as JSON, with the name of a component before each key.
const DIFFUSERS_KEY: &str = "lora_adapter_metadata";
/// PEFT's default for both the rank and alpha.
const DEFAULT_RANK_AND_ALPHA: f64 = 8.0;

/// The first PEFT version in which factor A of a stack of experts always covers the inputs, however the stack is
/// stored.
const EXPERT_LAYOUT_VERSION: [u64; 2] = [0, 19];

/// Settings with which the adapter is no longer a sum of products on its base.
const OTHER_METHODS: &[&str] = &[
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "trainable_token_indices",
    "use_bdlora",
    "use_qalora",
];

/// PEFT's settings, for the layers whose names start with `prefix`.
pub(super) struct PeftConfig {
    prefix: String,
    pub settings: Map<String, Value>,
    ranks: ByPattern,
    alphas: ByPattern,
    targets: Targets,
}

/// An adapter's PEFT configs. The list is empty for kohya, mlx-lm, GGUF, and diffusers without its metadata.
pub(super) struct PeftConfigs(pub Vec<PeftConfig>);

impl PeftConfigs {
    /// Reads the adapter's configs, and fails if they describe something that cannot be applied.
    pub fn of(adapter: &Checkpoint) -> Result<Self> {
        let configs = Self::unchecked(adapter)?;
        for config in &configs.0 {
            config.refuse_other_methods()?;
        }
        if configs.0.is_empty() && has_peft_names(adapter) && !has_own_alphas(adapter) {
            if let Some(problem) = adapter.problems.iter().find(|problem| problem.code == Code::BadConfig) {
                bail!("{problem}");
            }
            bail!(
                "its alpha is not known without its adapter_config.json. Put that beside it, or write one \
                 such as {{\"peft_type\": \"LORA\", \"r\": 16, \"lora_alpha\": 32}}"
            );
        }
        Ok(configs)
    }

    pub fn unchecked(adapter: &Checkpoint) -> Result<Self> {
        if let Some(text) = adapter.metadata.text(DIFFUSERS_KEY) {
            return Self::of_diffusers(text);
        }
        // A kohya file may lie in the folder of the PEFT adapter that it was made from.
        match adapter
            .adapter_config()
            .as_object()
            .filter(|_| !has_own_alphas(adapter) && mlx_scale(adapter).is_none())
        {
            Some(settings) => Ok(Self(vec![PeftConfig::new(String::new(), settings.clone())?])),
            None => Ok(Self(Vec::new())),
        }
    }

    fn of_diffusers(text: &str) -> Result<Self> {
        if text.len() > limits::METADATA_JSON_BYTES {
            bail!("its {DIFFUSERS_KEY} is too long to be settings");
        }
        let all: Map<String, Value> = serde_json::from_str(text)
            .map_err(|cause| failure!("its {DIFFUSERS_KEY} is not valid: {cause}"))?;
        let mut components: std::collections::BTreeMap<String, Map<String, Value>> = Default::default();
        for (key, value) in all {
            let (prefix, name) = key.split_at(key.find('.').map_or(0, |dot| dot + 1));
            components.entry(prefix.into()).or_default().insert(name.into(), value);
        }
        // In reverse, so that settings with no prefix come last.
        let configs =
            components.into_iter().rev().map(|(prefix, settings)| PeftConfig::new(prefix, settings));
        configs.collect::<Result<_>>().map(Self)
    }

    fn of_layer<'a>(&self, layer: &'a str) -> Option<(&PeftConfig, &'a str)> {
        self.0.iter().find_map(|config| Some((config, layer.strip_prefix(&config.prefix)?)))
    }

    /// Returns the name of the tensor that `layer` adapts and its rank, if that tensor is one of `target_parameters`.
    pub fn parameter(&self, layer: &str) -> Option<(String, u64)> {
        let (config, name) = self.of_layer(layer)?;
        let parameter = config.targets.parameter(name)?;
        let rank = config.ranks.of(&parameter) as u64;
        Some((format!("{}{parameter}", config.prefix), rank))
    }

    pub fn has_old_experts(&self, layer: &str) -> bool {
        let version = self.of_layer(layer).and_then(|(config, _)| config.version());
        version.is_none_or(|version| version < EXPERT_LAYOUT_VERSION)
    }

    pub fn has_inputs_first(&self, layer: &str) -> bool {
        self.of_layer(layer).is_some_and(|(config, _)| config.is_on("fan_in_fan_out"))
    }

    /// Returns the layer's alpha, or `None` if the adapter gives none and its products are not scaled.
    pub fn alpha(&self, adapter: &Checkpoint, layer: &AdaptedLayer) -> Result<Option<f64>> {
        if layer.is_of_mlx() {
            let Some(scale) = mlx_scale(adapter) else {
                bail!("its scale is not known without the lora_parameters of mlx-lm's adapter_config.json");
            };
            return Ok(layer.rank(adapter).map(|rank| scale * rank as f64));
        }
        if let Some(entry) = layer.part(PartRole::Alpha) {
            let tensor = adapter.tensor(entry)?;
            if tensor.len() != 1 {
                bail!("its alpha is not one number");
            }
            return Ok(Some(tensor.values::<f64>(0, 1)?[0]));
        }
        if let Some((config, name)) = self.of_layer(layer.name) {
            return Ok(Some(config.alphas.of(name)));
        }
        // llama.cpp treats an alpha of 0 as absent.
        Ok(adapter.metadata.get(GGUF_ALPHA).and_then(|alpha| alpha.as_f64()).filter(|&alpha| alpha != 0.0))
    }

    /// Returns the number that the product of a layer's factors is multiplied by.
    pub fn scale(&self, adapter: &Checkpoint, layer: &AdaptedLayer, rank: u64) -> Result<f64> {
        let rank = rank as f64;
        let mut divisor = rank;
        if let Some((config, name)) = self.of_layer(layer.name) {
            config.require_targeted(name)?;
            let stated = config.ranks.of(name);
            // A head that PEFT ties has the embedding's factors, and a scale by its own settings.
            let is_tied_head = config.is_on("ensure_weight_tying") && Place::of(name).layer.is_none();
            if stated != rank && !(is_tied_head && stated > 0.0) {
                bail!("its factors have rank {rank}, but its settings say {stated}");
            }
            if config.is_on("use_dora") != layer.part(PartRole::Magnitude).is_some() {
                bail!("its tensors and its settings disagree on whether it is DoRA");
            }
            divisor = if config.is_on("use_rslora") { stated.sqrt() } else { stated };
        }
        match self.alpha(adapter, layer)? {
            Some(alpha) if !alpha.is_finite() => bail!("its alpha is {alpha}"),
            Some(alpha) => Ok(alpha / divisor),
            None => Ok(1.0),
        }
    }
}

/// Returns whether `rank_pattern` or `alpha_pattern` uses look-around, which Python supports and `regex` does not.
pub(super) fn has_look_around(adapter: &Checkpoint) -> bool {
    const LOOK_AROUNDS: [&str; 4] = ["(?=", "(?!", "(?<=", "(?<!"];
    let tables = ["rank_pattern", "alpha_pattern"].map(|key| adapter.adapter_config()[key].as_object());
    let mut patterns = tables.into_iter().flatten().flat_map(Map::keys);
    patterns.any(|pattern| LOOK_AROUNDS.iter().any(|start| pattern.contains(start)))
}

/// Returns mlx-lm's multiplier for each product, or `None` if the config is not mlx-lm's.
fn mlx_scale(adapter: &Checkpoint) -> Option<f64> {
    adapter.adapter_config()["lora_parameters"]["scale"].as_f64()
}

fn has_peft_names(adapter: &Checkpoint) -> bool {
    adapter.entries.iter().any(|entry| entry.name.starts_with(PEFT_PREFIX))
}

fn has_own_alphas(adapter: &Checkpoint) -> bool {
    adapter.entries.iter().any(|entry| entry.name.ends_with(".alpha"))
}

impl PeftConfig {
    fn new(prefix: String, settings: Map<String, Value>) -> Result<Self> {
        let ranks = ByPattern::new(&settings, "r", "rank_pattern")?;
        let alphas = ByPattern::new(&settings, "lora_alpha", "alpha_pattern")?;
        Ok(Self { prefix, targets: Targets::new(&settings), settings, ranks, alphas })
    }

    /// Returns whether a setting is present and is not null, false or an empty collection.
    pub fn is_on(&self, key: &str) -> bool {
        match self.settings.get(key) {
            None | Some(Value::Null | Value::Bool(false)) => false,
            Some(Value::Array(items)) => !items.is_empty(),
            Some(Value::Object(fields)) => !fields.is_empty(),
            Some(_) => true,
        }
    }

    /// Returns the `peft_type`, such as `LORA` or `IA3`.
    pub fn method(&self) -> &str {
        self.settings.get("peft_type").and_then(Value::as_str).unwrap_or("LORA")
    }

    /// Returns the major and minor version of the PEFT that saved the adapter.
    fn version(&self) -> Option<[u64; 2]> {
        let mut numbers = self.settings.get("peft_version")?.as_str()?.split('.');
        Some([numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?])
    }

    fn require_targeted(&self, layer: &str) -> Result<()> {
        // PEFT then adds the layers that are tied to a target, whatever the settings choose.
        let may_be_tied = self.is_on("ensure_weight_tying") && Place::of(layer).layer.is_none();
        match self.targets.excluding_setting(layer.strip_prefix(PEFT_PREFIX).unwrap_or(layer)) {
            Some(key) if !may_be_tied => {
                bail!("its {key} leaves this layer out, so PEFT would ignore its factors")
            }
            _ => Ok(()),
        }
    }

    fn refuse_other_methods(&self) -> Result<()> {
        if !self.method().eq_ignore_ascii_case("LORA") {
            bail!("its method is {}; only LoRA and DoRA are applied here", quotable(self.method()));
        }
        if let Some(key) = OTHER_METHODS.iter().find(|key| self.is_on(key)) {
            bail!("it sets {key}, which is not applied here; merge it with PEFT");
        }
        if let Some(Value::String(start)) = self.settings.get("init_lora_weights")
            && assessment::start_changes_base(start)
        {
            bail!(
                "its init_lora_weights is {}, with which PEFT changes the base as it loads the adapter. Merge it \
                 with PEFT; if this base has been changed already, set init_lora_weights to true",
                quotable(start)
            );
        }
        Ok(())
    }
}

/// A number that layers take from the first pattern that matches the end of their name.
struct ByPattern {
    patterns: RegexSet,
    values: Vec<f64>,
    otherwise: f64,
}

impl ByPattern {
    fn new(settings: &Map<String, Value>, key: &str, patterns_key: &str) -> Result<Self> {
        let number =
            |value: &Value, key: &str| value.as_f64().ok_or_else(|| failure!("its {key} is not a number"));
        let otherwise = settings.get(key).map_or(Ok(DEFAULT_RANK_AND_ALPHA), |value| number(value, key))?;
        let listed = || settings.get(patterns_key).and_then(Value::as_object).into_iter().flatten();
        let values = listed().map(|(_, value)| number(value, patterns_key)).collect::<Result<_>>()?;
        let anchored = listed().map(|(pattern, _)| format!(r"^(?:.*\.)?(?:{pattern})$"));
        let patterns = RegexSetBuilder::new(anchored).unicode(false).build();
        let patterns = patterns.map_err(|cause| failure!("its {patterns_key} is not understood: {cause}"))?;
        Ok(Self { patterns, values, otherwise })
    }

    fn of(&self, layer: &str) -> f64 {
        let first = self.patterns.matches(layer.as_bytes()).into_iter().next();
        first.map_or(self.otherwise, |at| self.values[at])
    }
}
