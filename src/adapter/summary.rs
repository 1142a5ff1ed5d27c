//! What an adapter is, in a few words.

use std::collections::BTreeSet;

use super::contents;
use super::layer::AdaptedLayer;
use super::naming::{GGUF_METHOD, PartRole, tree_name};
use super::peft::PeftConfigs;
use crate::checkpoint::Checkpoint;
use crate::display::human;
use crate::format::quotable;

/// How many alpha tensors are read from a remote adapter. Each one costs a request.
const REMOTE_ALPHAS: usize = 1;
const TARGETS_SHOWN: usize = 8;

#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub struct AdapterSummary {
    /// Such as `LoRA`, `rsLoRA`, `DoRA` or `IA3`.
    pub kind: String,
    /// The distinct ranks of its layers, in ascending order.
    pub ranks: Vec<u64>,
    pub alphas: Vec<f64>,
    /// The kinds of layer that it adapts, such as `q_proj`.
    pub targets: Vec<String>,
    pub layers: usize,
    /// The number of tensors that it holds whole, in place of the base's.
    pub saved: usize,
}

impl AdapterSummary {
    /// Summarizes `adapter`, or returns `None` if it is not one. This reads any alphas that are stored as tensors.
    pub fn of(adapter: &Checkpoint) -> Option<Self> {
        if !contents::is_adapter(adapter) {
            return None;
        }
        let (layers, whole) = contents::layers(adapter);
        let configs = PeftConfigs::unchecked(adapter).unwrap_or(PeftConfigs(Vec::new()));
        let mut alphas_to_ask =
            if adapter.is_remote() && configs.0.is_empty() { REMOTE_ALPHAS } else { layers.len() };
        let mut alphas = Vec::new();
        let mut ranks = BTreeSet::new();
        let mut targets = BTreeSet::new();
        for layer in &layers {
            // Factors for stacked experts are named after their module, and their shape holds the ranks of all
            // experts together.
            let (name, rank) = match configs.parameter(layer.name) {
                Some((name, rank)) => (name, Some(rank)),
                None => (layer.name.into(), layer.rank(adapter)),
            };
            if layer.up().is_some() && alphas_to_ask > 0 {
                alphas_to_ask -= 1;
                if let Ok(Some(alpha)) = configs.alpha(adapter, &layer.renamed(&name)) {
                    alphas.push(alpha);
                }
            }
            ranks.extend(rank);
            targets.insert(target(name.trim_end_matches(".weight")));
        }
        alphas.sort_by(f64::total_cmp);
        alphas.dedup_by_key(|alpha| alpha.to_bits());
        Some(Self {
            kind: kind(adapter, &layers, &configs),
            ranks: ranks.into_iter().collect(),
            alphas,
            targets: targets.into_iter().collect(),
            layers: layers.len(),
            saved: whole.len(),
        })
    }

    /// Returns short phrases for display, such as `LoRA adapter`, `rank 16`, `alpha 32` and `on q_proj, v_proj`.
    pub fn facts(&self) -> Vec<String> {
        let mut facts = vec![format!("{} adapter", self.kind)];
        facts.extend(spread("rank", &self.ranks));
        facts.extend(spread("alpha", &self.alphas));
        if !self.targets.is_empty() {
            facts.push(format!("on {}", human::some_of(self.targets.iter(), TARGETS_SHOWN)));
        }
        if self.saved > 0 && self.layers > 0 {
            facts.push(format!("{} saved whole", human::counted(self.saved, "tensor")));
        }
        facts
    }
}

fn spread(noun: &str, ordered: &[impl std::fmt::Display]) -> Option<String> {
    match ordered {
        [] => None,
        [only] => Some(format!("{noun} {only}")),
        [least, .., most] => Some(format!("{noun} {least} to {most}")),
    }
}

/// Returns the last component of a layer's name that is not a number.
fn target(layer: &str) -> String {
    let dotted = tree_name(layer);
    quotable(dotted.rsplit('.').find(|part| part.parse::<u64>().is_err()).unwrap_or(layer)).into()
}

fn kind(adapter: &Checkpoint, layers: &[AdaptedLayer], configs: &PeftConfigs) -> String {
    let stated = configs.0.first().map(|config| config.method()).or(adapter.metadata.text(GGUF_METHOD));
    if let Some(method) = stated.filter(|method| !method.eq_ignore_ascii_case("lora")) {
        return quotable(method).into();
    }
    let mut kind = if configs.0.iter().any(|config| config.is_on("use_rslora")) { "rsLoRA" } else { "LoRA" };
    for (role, _) in layers.iter().flat_map(|layer| &layer.parts) {
        match role {
            PartRole::Foreign(method) => return (*method).into(),
            PartRole::Magnitude => kind = "DoRA",
            _ => {}
        }
    }
    kind.into()
}
