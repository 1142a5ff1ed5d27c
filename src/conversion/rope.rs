//! Scalings of rotary position embeddings: the tensors of factors that a GGUF holds for some, and those it cannot hold.

use std::f64::consts::TAU;

use serde_json::{Map, Value as Json};

use super::deviation::Deviation;
use super::keys::{Keys, key};
use crate::atlas::converter::Conversion;
use crate::error::{Result, bail, failure};

/// The tensors in which a GGUF holds a factor for each frequency.
pub(super) const TENSORS: [&str; 3] =
    ["rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"];

const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";
const MOST_FREQUENCIES: u64 = 1 << 16;

/// The rope of the layers that see the whole context.
pub(super) struct Rope<'a> {
    settings: &'a Map<String, Json>,
    parameters: &'a Json,
    kind: &'a str,
}

impl<'a> Rope<'a> {
    pub fn of(settings: &'a Map<String, Json>) -> Self {
        let whole = settings.get("rope_parameters").unwrap_or(&Json::Null);
        let parameters = whole.get("full_attention").unwrap_or(whole);
        let kind = match parameters["rope_type"].as_str() {
            Some("su") => "longrope",
            kind => kind.unwrap_or("default"),
        };
        Self { settings, parameters, kind }
    }

    fn number(&self, name: &str) -> Option<f64> {
        self.parameters[name].as_f64()
    }

    fn positive(&self, name: &str) -> Result<f64> {
        let number =
            self.number(name).or_else(|| self.settings.get(name)?.as_f64()).filter(|&number| number > 0.0);
        number.ok_or_else(|| failure!("its rope scaling needs a positive `{name}`"))
    }

    /// The parameters that this module accounts for, whatever the atlas's formulas read.
    pub fn known_parameters(&self) -> Vec<&'static str> {
        let own: &[&str] = match self.kind {
            "llama3" => &["low_freq_factor", "high_freq_factor"],
            "longrope" => &["long_factor", "short_factor", "attention_factor"],
            "proportional" => &["partial_rotary_factor"],
            _ => &[],
        };
        // transformers ignores a factor that has no kind, and `finetuned` only records how it was trained.
        [own, &["rope_type", "type", "factor", "finetuned", ORIGINAL_CONTEXT]].concat()
    }

    /// The kind of scaling, if the GGUF has neither the keys nor the tensors for it.
    pub fn lost_kind(&self, conversion: &Conversion, keys: &Keys) -> Option<Deviation> {
        let is_in_keys = keys.get(key::SCALING_FACTOR).is_some();
        let is_held =
            self.kind == "default" || is_in_keys || conversion.scalings_in_tensors.contains(&self.kind);
        (!is_held).then(|| Deviation::new("rope_type", self.kind.into(), "default".into()))
    }

    /// YaRN's parameters that are not the usual ones. In the families that `cast` converts, llama.cpp reads none.
    pub fn unusual_yarn(&self) -> Vec<Deviation> {
        let attention = 0.1 * self.number("factor").unwrap_or(1.0).max(1.0).ln() + 1.0;
        let usual = [("beta_fast", 32.0), ("beta_slow", 1.0), ("attention_factor", attention)];
        let mut deviations = Vec::new();
        for (name, usual) in usual.into_iter().filter(|_| self.kind == "yarn") {
            if let Some(given) = self.number(name).filter(|given| (given - usual).abs() > 1e-4 * usual) {
                deviations.push(Deviation::new(name, given.into(), usual.into()));
            }
        }
        if self.kind == "yarn" && self.parameters["truncate"] == false {
            deviations.push(Deviation::new("truncate", false.into(), true.into()));
        }
        deviations
    }

    /// The tensors that the converter computes. `keys` are the GGUF's, with llama.cpp's defaults.
    pub fn tensors(&self, conversion: &Conversion, keys: &Keys) -> Result<Vec<(&'static str, Vec<f32>)>> {
        if !conversion.scalings_in_tensors.contains(&self.kind) {
            return Ok(Vec::new());
        }
        let count = keys.count(key::ROPE_LENGTH).unwrap_or(0) / 2;
        if count > MOST_FREQUENCIES {
            bail!("its `head_dim` is past the limit of {}", 2 * MOST_FREQUENCIES);
        }
        Ok(match self.kind {
            "llama3" => vec![(TENSORS[0], self.llama_3_factors(count)?)],
            "longrope" => {
                vec![
                    (TENSORS[1], self.listed("long_factor", count)?),
                    (TENSORS[2], self.listed("short_factor", count)?),
                ]
            }
            "proportional" => {
                // A frequency that is divided by this much does not turn at all.
                const STILL: f32 = 1e30;
                let turning = (count as f64 * self.positive("partial_rotary_factor")?) as u64;
                vec![(
                    TENSORS[0],
                    (0..count).map(|index| if index < turning { 1.0 } else { STILL }).collect(),
                )]
            }
            kind => bail!("the factors of `{kind}` rope scaling are not known"),
        })
    }

    /// Long waves are slowed by the factor, short ones are kept, and those between are blended.
    fn llama_3_factors(&self, count: u64) -> Result<Vec<f32>> {
        let factor = self.positive("factor")?;
        let low = self.positive("low_freq_factor")?;
        let high = self.positive("high_freq_factor")?;
        let context = self.positive(ORIGINAL_CONTEXT)?;
        let base = self.positive("rope_theta")?;
        let slowing = |index: u64| {
            let turns = context / (TAU * base.powf(index as f64 / count as f64));
            let kept = if turns >= high { 1.0 } else { ((turns - low) / (high - low)).clamp(0.0, 1.0) };
            (1.0 / ((1.0 - kept) / factor + kept)) as f32
        };
        Ok((0..count).map(slowing).collect())
    }

    fn listed(&self, name: &str, count: u64) -> Result<Vec<f32>> {
        let listed = self.parameters[name].as_array().into_iter().flatten();
        let factors: Vec<f32> = listed.filter_map(Json::as_f64).map(|factor| factor as f32).collect();
        if factors.len() as u64 != count {
            bail!("its rope scaling needs {count} numbers as `{name}`, and has {}", factors.len());
        }
        Ok(factors)
    }

    /// What LongRoPE multiplies the queries and keys by, or `None` for any other kind.
    pub fn attention_factor(&self) -> Option<f64> {
        let original = self.positive(ORIGINAL_CONTEXT).ok().filter(|_| self.kind == "longrope")?;
        let by_length = self.positive("max_position_embeddings").unwrap_or(original) / original;
        let stretch = self.number("factor").unwrap_or(by_length);
        Some(self.number("attention_factor").unwrap_or((1.0 + stretch.max(1.0).ln() / original.ln()).sqrt()))
    }
}
