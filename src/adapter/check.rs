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

/// None for a checkpoint that is no adapter.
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

/// Layers that lack a part, or that contradict the settings.
fn mismatches(adapter: &Checkpoint, layers: &[AdaptedLayer]) -> Vec<Problem> {
    let configs = match PeftConfigs::unchecked(adapter) {
        Ok(configs) => configs,
        Err(_) if has_look_around(adapter) => return Vec::new(),
        Err(cause) => {
            return vec![Problem::error(Code::BadConfig, format!("the adapter cannot be applied: {cause}"))];
        }
    };
    // Another method may be sound, with parts and ranks by rules of its own.
    if configs
        .0
        .iter()
        .any(|config| !config.method().eq_ignore_ascii_case("LORA") || config.is_on("target_parameters"))
    {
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

/// Training starts with one factor of each layer at zero: B, or A for an embedding.
fn untrained(adapter: &Checkpoint, layers: &[AdaptedLayer], control: &Control) -> Result<Option<Problem>> {
    let mut with_factors = 0;
    let mut idle = Vec::new();
    for layer in layers {
        let (Some(down), Some(up)) = (layer.down(), layer.up()) else { continue };
        // One that cannot be read has a problem of its own.
        let (Ok(down), Ok(up)) = (adapter.tensor(down), adapter.tensor(up)) else { continue };
        with_factors += 1;
        if is_all_zero(&up, control)? || is_all_zero(&down, control)? {
            idle.push(layer.name);
        }
    }
    let message = if with_factors > 0 && idle.len() == with_factors {
        Some("the adapter is untrained: every B is zero, so its products change nothing".into())
    } else {
        let heading =
            format!("{} of {with_factors} untrained, with a factor of zeros", counted(idle.len(), "layer"));
        listed_under(&heading, idle.iter().copied())
    };
    Ok(message.map(|message| Problem {
        count: Some(idle.len() as u64),
        ..Problem::warning(Code::Untrained, message)
    }))
}

fn is_all_zero(tensor: &Tensor, control: &Control) -> Result<bool> {
    // A trained factor shows it at once, so the pieces start small.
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
