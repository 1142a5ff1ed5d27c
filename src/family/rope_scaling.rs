//! What a GGUF makes of a scaling of rotary position embeddings: keys, and tensors of factors.

use std::f64::consts::TAU;

use serde_json::Value as Json;

use super::rope::{NONE, PREFIX, YARN};
use super::settings::{Settings, key};
use super::table::Family;
use crate::error::{Result, bail, failure};
use crate::format::metadata::Value;

/// The tensors in which a GGUF holds a factor for each frequency.
pub(super) const TENSORS: [&str; 3] =
    ["rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"];

/// A scaling as a GGUF holds it.
#[derive(Default)]
pub(super) struct RopeScaling {
    pub keys: Vec<(String, Value)>,
    pub tensors: Vec<(&'static str, Vec<f32>)>,
}

/// Takes the parameters of a scaling one by one, so that those which nothing took can be refused.
struct Parameters<'a> {
    settings: &'a Settings,
    taken: Vec<String>,
}

impl<'a> Parameters<'a> {
    fn take(&mut self, name: &str) -> Option<&'a Value> {
        let key = format!("{PREFIX}{name}");
        let value = self.settings.get(&key);
        self.taken.push(key);
        value
    }

    fn positive(&mut self, name: &str) -> Result<f64> {
        let number = self.take(name).and_then(Value::as_f64).filter(|&number| number > 0.0);
        number.ok_or_else(|| failure!("its rope scaling needs a positive `{name}`"))
    }

    fn frequencies(&self) -> u64 {
        self.settings.count(key::ROPE_LENGTH).unwrap_or(0) / 2
    }
}

impl RopeScaling {
    /// Fails for a scaling that llama.cpp would not follow.
    pub fn of(family: &Family, settings: &Settings) -> Result<Self> {
        let mut scaling = Self::default();
        let mut parameters =
            Parameters { settings, taken: vec![key::SCALING.into(), key::ORIGINAL_CONTEXT.into()] };
        let kind = settings.text(key::SCALING).unwrap_or(NONE);
        match kind {
            // transformers ignores a factor that has no kind.
            NONE => _ = parameters.take("factor"),
            _ if !family.scalings.contains(&kind) => {
                bail!("llama.cpp does not have `{kind}` rope scaling for this family")
            }
            "linear" => scaling.add_factor(kind, parameters.positive("factor")?),
            "yarn" => scaling.add_yarn(&mut parameters)?,
            "llama3" => scaling.add_llama_3(&mut parameters)?,
            _ => scaling.add_long(&mut parameters)?,
        }
        let is_left = |key: &&String| key.starts_with(PREFIX) && !parameters.taken.contains(key);
        if let Some(left) = settings.0.keys().find(is_left) {
            bail!("its rope has the setting `{}`, which is not known", &left[PREFIX.len()..]);
        }
        Ok(scaling)
    }

    fn add(&mut self, key: &str, value: Value) {
        self.keys.push((key.into(), value));
    }

    fn add_factor(&mut self, kind: &str, factor: f64) {
        self.add(key::SCALING, Value::text(kind));
        self.add(key::SCALING_FACTOR, Value::f32(factor as f32));
    }

    fn add_yarn(&mut self, parameters: &mut Parameters) -> Result<()> {
        let factor = parameters.positive("factor")?;
        self.add_factor("yarn", factor);
        self.add(key::ORIGINAL_CONTEXT, Value::count(parameters.positive("original_context_length")? as u64));
        let usual_attention = ("attention_factor", "yarn_attn_factor", 0.1 * factor.max(1.0).ln() + 1.0);
        for (name, gguf_name, usual) in YARN.iter().copied().chain([usual_attention]) {
            let Some(value) = parameters.take(gguf_name).or(parameters.take(name)) else { continue };
            if value.as_f64().is_none_or(|given| (given - usual).abs() > 1e-4 * usual) {
                bail!("its rope has `{name}` {value}, and llama.cpp runs this family only with {usual:.4}");
            }
            self.add(&format!("{PREFIX}{gguf_name}"), value.clone());
        }
        if let Some(truncates) = parameters.take("truncate") {
            if truncates.as_flag() != Some(true) {
                bail!("its rope has `truncate` off, and llama.cpp runs this family only with it on");
            }
            self.add("rope.scaling.yarn_truncate", Value::flag(true));
        }
        // A record of how it was trained.
        parameters.take("finetuned");
        Ok(())
    }

    /// Long waves are slowed by the factor, short ones are kept, and those between are blended.
    fn add_llama_3(&mut self, parameters: &mut Parameters) -> Result<()> {
        const MOST_FREQUENCIES: u64 = 1 << 16;
        let factor = parameters.positive("factor")?;
        let low = parameters.positive("low_freq_factor")?;
        let high = parameters.positive("high_freq_factor")?;
        let context = parameters.positive("original_context_length")?;
        let base = parameters.settings.real(key::ROPE_BASE).unwrap_or_default();
        let count = parameters.frequencies();
        if count > MOST_FREQUENCIES {
            bail!("its `head_dim` is past the limit of {}", 2 * MOST_FREQUENCIES);
        }
        let slowing = |index: u64| {
            let turns = context / (TAU * base.powf(index as f64 / count as f64));
            let kept = if turns >= high { 1.0 } else { ((turns - low) / (high - low)).clamp(0.0, 1.0) };
            (1.0 / ((1.0 - kept) / factor + kept)) as f32
        };
        self.tensors.push((TENSORS[0], (0..count).map(slowing).collect()));
        Ok(())
    }

    fn add_long(&mut self, parameters: &mut Parameters) -> Result<()> {
        let count = parameters.frequencies();
        for (name, tensor) in [("long_factor", TENSORS[1]), ("short_factor", TENSORS[2])] {
            let listed = match parameters.take(name) {
                Some(Value::Json(Json::Array(list))) => &list[..],
                _ => &[],
            };
            let factors: Vec<f32> =
                listed.iter().filter_map(Json::as_f64).map(|factor| factor as f32).collect();
            if factors.len() as u64 != count {
                bail!("its rope scaling needs {count} numbers as `{name}`, and has {}", factors.len());
            }
            self.tensors.push((tensor, factors));
        }
        let original = parameters.positive("original_context_length")?;
        let by_length = parameters.settings.real(key::CONTEXT).unwrap_or(original) / original;
        let stretch = parameters.take("factor").and_then(Value::as_f64).unwrap_or(by_length);
        let usual = (1.0 + stretch.max(1.0).ln() / original.ln()).sqrt();
        let attention = parameters.take("attention_factor").and_then(Value::as_f64).unwrap_or(usual);
        self.add(key::ATTENTION_FACTOR, Value::f32(attention as f32));
        Ok(())
    }
}
