//! What can be wrong with an adapter, without its base.

use super::contents;
use super::layer::AdaptedLayer;
use super::naming::PartRole;
use super::peft::{PeftConfigs, has_look_around};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human::counted;
use crate::error::Result;
use crate::format::{Code, Problem, listed_under};
use crate::tensor::{LEAF, Tensor};

/// Returns the problems of `adapter`. The list is empty if the checkpoint is not an adapter.
pub fn problems(adapter: &Checkpoint, control: &Control) -> Result<Vec<Problem>> {
    if !contents::is_adapter(adapter) {
        return Ok(Vec::new());
    }
    if adapter.entries.is_empty() {
        return Ok(vec![Problem::error(
            Code::Untrained,
            "the adapter has no tensors, so it changes nothing".into(),
        )]);
    }
    let (layers, _) = contents::layers(adapter);
    let mut problems = mismatches(adapter, &layers);
    problems.extend(untrained(adapter, &layers, control)?);
    Ok(problems)
}

/// Reports layers that lack a part or contradict the adapter's settings.
fn mismatches(adapter: &Checkpoint, layers: &[AdaptedLayer]) -> Vec<Problem> {
    let configs = match PeftConfigs::unchecked(adapter) {
        Ok(configs) => configs,
        Err(_) if has_look_around(adapter) => return Vec::new(),
        Err(cause) => {
            return vec![Problem::error(Code::BadConfig, format!("the adapter cannot be applied: {cause}"))];
        }
    };
    // Other methods have their own rules for parts and ranks, so they are not checked.
    let has_other_method = configs.0.iter().any(|config| !config.method().eq_ignore_ascii_case("LORA"));
    let targets_parameters = configs.0.iter().any(|config| config.is_on("target_parameters"));
    if has_other_method || targets_parameters {
        return Vec::new();
    }
    let mut problems = Vec::new();
    for layer in layers {
        if layer.parts.iter().any(|(role, _)| matches!(role, PartRole::Foreign(_))) {
            continue;
        }
        let wrong_scale = || Some(configs.scale(adapter, layer, layer.rank(adapter)?).err()?.to_string());
        if let Some(fault) = layer.fault().or_else(wrong_scale) {
            problems
                .push(Problem::error(Code::ModelMismatch, fault).of(&adapter.entries[layer.parts[0].1].name));
        }
    }
    problems
}

/// Reports layers that still have an all-zero factor, as they do when training starts: B, or A for an embedding.
fn untrained(adapter: &Checkpoint, layers: &[AdaptedLayer], control: &Control) -> Result<Option<Problem>> {
    let mut with_factors = 0;
    let mut untrained_layers = Vec::new();
    for layer in layers {
        let (Some(down), Some(up)) = (layer.down(), layer.up()) else { continue };
        // An unreadable factor is reported elsewhere.
        let (Ok(down), Ok(up)) = (adapter.tensor(down), adapter.tensor(up)) else { continue };
        with_factors += 1;
        if is_all_zero(&up, control)? || is_all_zero(&down, control)? {
            untrained_layers.push(layer.name);
        }
    }
    let message = if with_factors > 0 && untrained_layers.len() == with_factors {
        Some("the adapter is untrained: every B is zero, so its products change nothing".into())
    } else {
        let heading = format!(
            "{} of {with_factors} untrained, with a factor of zeros",
            counted(untrained_layers.len(), "layer")
        );
        listed_under(&heading, untrained_layers.iter().copied())
    };
    Ok(message.map(|message| Problem {
        count: Some(untrained_layers.len() as u64),
        ..Problem::warning(Code::Untrained, message)
    }))
}

fn is_all_zero(tensor: &Tensor, control: &Control) -> Result<bool> {
    // A trained factor has a nonzero value near its start, so the reads begin small and grow.
    let mut start = 0;
    while start < tensor.len() {
        control.check()?;
        let count = (tensor.len() - start).min(start.clamp(64, LEAF));
        if tensor.values::<f32>(start, count as usize)?.iter().any(|&value| value != 0.0) {
            return Ok(false);
        }
        start += count;
    }
    Ok(true)
}
