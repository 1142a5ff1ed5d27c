//! Gives the tensors of one model their names in a GGUF, by the atlas's rules.

use std::borrow::Cow;

use foldhash::HashMap;
use serde_json::{Map, Value as Json, json};
use smallvec::SmallVec;

use super::folder::SourceFolder;
use super::keys::Keys;
use super::step::LayoutStep;
use crate::atlas::converter::{Conversion, KeyScope, PROJECTOR, TensorRule};
use crate::checkpoint::Checkpoint;
use crate::error::{Result, failure};
use crate::format::gguf;

/// Words that a class or a trainer puts before the names of a model's tensors.
#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "model", "language_model", "text_model", "transformer", "thinker", "base_model", "module", "_orig_mod",
];

pub struct Translator {
    pub(super) conversion: Conversion,
    /// Whether the rules are those of this very `model_type`, and not of others with the same GGUF architecture.
    pub(super) is_own: bool,
    scope: KeyScope,
    /// For each pattern of a source's name, the rules that read it, and its place among the sources of each.
    readers: HashMap<&'static str, SmallVec<[(usize, usize); 2]>>,
}

/// Where a tensor goes.
pub struct GgufTarget {
    pub name: String,
    /// Its place among the experts that are stacked there.
    pub expert: Option<u64>,
    /// An error if the settings that it needs are not recorded.
    pub step: Result<Option<LayoutStep>>,
}

/// One use of a tensor by a rule.
#[derive(Clone, Copy)]
pub(super) struct RuleUse {
    pub rule: usize,
    /// Which of the rule's sources the tensor is.
    pub input: usize,
    pub layer: u64,
    pub expert: Option<u64>,
}

impl Translator {
    /// By the architecture and the keys of a GGUF, for a model of which nothing else is known.
    pub fn for_gguf(gguf: &Checkpoint) -> Self {
        Self::between(None, gguf)
    }

    /// By the config of a transformers model, if the converter takes such a model.
    pub fn for_config(checkpoint: &Checkpoint) -> Option<Self> {
        let folder = SourceFolder::of(checkpoint)?;
        Some(Self::new(folder.usual_conversion()?, &folder.settings))
    }

    /// By the model's own conversion to this GGUF's architecture, or else by that of any model.
    pub(super) fn between(folder: Option<&SourceFolder>, gguf: &Checkpoint) -> Self {
        let architecture = gguf.metadata.text(gguf::ARCHITECTURE).unwrap_or_default();
        if let Some(folder) = folder
            && let Some(conversion) = folder.conversion_to(architecture)
        {
            return Self::new(conversion, &folder.settings);
        }
        // Projectors of all models share one architecture, and nothing else.
        let conversion = if architecture == PROJECTOR {
            Conversion::unknown(architecture)
        } else {
            Conversion::of_any(architecture)
        };
        let mut settings = folder.map(|folder| folder.settings.clone()).unwrap_or_default();
        settings.extend(Keys::of_gguf(&gguf.metadata).as_settings(&conversion));
        Self { is_own: false, ..Self::new(conversion, &settings) }
    }

    pub(super) fn new(conversion: Conversion, settings: &Map<String, Json>) -> Self {
        let mut readers: HashMap<_, SmallVec<_>> = HashMap::default();
        for (number, rule) in conversion.rules.iter().enumerate() {
            for (input, source) in rule.sources.iter().enumerate() {
                readers.entry(*source).or_default().push((number, input));
            }
        }
        Self { conversion, is_own: true, scope: KeyScope::new(settings), readers }
    }

    pub fn is_known(&self) -> bool {
        !self.conversion.rules.is_empty()
    }

    /// The tensors that are made of this one alone. There are several where the converter splits it.
    pub fn targets(&self, name: &str) -> Vec<GgufTarget> {
        let alone = self.uses(name).into_iter().filter(|own| self.rule(own).sources.len() == 1);
        let target = |own: RuleUse| {
            let rule = self.rule(&own);
            let needs_shape = rule.steps.settings().any(|name| name == "shape");
            let step = match self.steps(rule, &[]).as_deref() {
                _ if needs_shape => Ok(Some(LayoutStep::Several)),
                Ok([]) => Ok(None),
                Ok([only]) => Ok(Some(*only)),
                Ok(_) => Ok(Some(LayoutStep::Several)),
                Err(cause) => Err(cause.clone()),
            };
            Some(GgufTarget { name: self.target_name(&own)?, expert: own.expert, step })
        };
        alone.filter_map(target).collect()
    }

    pub(super) fn rule(&self, own: &RuleUse) -> &TensorRule {
        &self.conversion.rules[own.rule]
    }

    pub(super) fn uses(&self, name: &str) -> SmallVec<[RuleUse; 2]> {
        let name = self.bare(name);
        let words: SmallVec<[&str; 8]> = name.split('.').collect();
        let mut numbers =
            words.iter().enumerate().filter_map(|(place, word)| Some((place, word.parse().ok()?)));
        let (first, last): (Option<(usize, u64)>, _) = (numbers.next(), numbers.next_back());
        // A number may be that of a layer, that of an expert, or just a part of the name.
        let mut uses = SmallVec::new();
        let mut readings =
            SmallVec::<[_; 4]>::from_slice(&[(first, last), (first, None), (None, first), (None, None)]);
        readings.dedup();
        for (layer, expert) in readings {
            let mut pattern = words.clone();
            for (number, sign) in [(layer, "#"), (expert, "*")] {
                if let Some((place, _)) = number {
                    pattern[place] = sign;
                }
            }
            for &(rule, input) in self.readers.get(&*pattern.join(".")).into_iter().flatten() {
                let layer = layer.map_or(0, |(_, layer)| layer);
                uses.push(RuleUse { rule, input, layer, expert: expert.map(|(_, expert)| expert) });
            }
            if !uses.is_empty() {
                break;
            }
        }
        uses
    }

    /// `name` as the rules spell it: without wrappers, and without the spellings of older versions of transformers.
    pub(super) fn bare<'a>(&self, mut name: &'a str) -> Cow<'a, str> {
        while let Some((first, rest)) = name.split_once('.')
            && (WRAPPERS.contains(&first) || self.conversion.wrappers.contains(&first))
        {
            name = rest;
        }
        let respellings = [
            (".vision_model.", "."),
            ("LayerNorm.gamma", "LayerNorm.weight"),
            ("LayerNorm.beta", "LayerNorm.bias"),
        ];
        match respellings.into_iter().find(|(old, _)| name.contains(old)) {
            Some((old, new)) => name.replace(old, new).into(),
            None => name.into(),
        }
    }

    pub(super) fn target_name(&self, own: &RuleUse) -> Option<String> {
        let rule = self.rule(own);
        let layer = match rule.layer {
            Some(formula) => formula.value(&self.scope.with(&json!({ "layer": own.layer })))?.as_u64()?,
            None => own.layer,
        };
        Some(rule.target.replace('#', &layer.to_string()))
    }

    /// For inputs of these `shapes`, with their experts stacked.
    pub(super) fn steps(&self, rule: &TensorRule, shapes: &[Vec<u64>]) -> Result<Vec<LayoutStep>> {
        if rule.steps.is_empty() {
            return Ok(Vec::new());
        }
        let listed =
            rule.steps.value(&self.scope.with(&json!({ "shape": shapes.first(), "shapes": shapes })));
        let steps = listed.and_then(|listed| listed.as_array()?.iter().map(LayoutStep::of_json).collect());
        let mut steps: Vec<LayoutStep> = steps.ok_or_else(|| {
            let mut settings: Vec<String> =
                rule.steps.settings().filter(|name| !name.starts_with("shape")).collect();
            settings.sort();
            failure!("its layout depends on `{}`, which is not recorded", settings.join("`, `"))
        })?;
        steps.retain(|step| *step != LayoutStep::Times(1.0));
        Ok(steps)
    }
}
