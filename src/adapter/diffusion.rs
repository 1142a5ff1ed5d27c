//! One key for a layer of a diffusion model, however an adapter or a checkpoint spells it.
//!
//! kohya writes underscores for dots, each library has its own prefix for a component, and a UNet has two
//! sets of names: those of diffusers, and those of the original code.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Component {
    /// The UNet or the transformer.
    Denoiser,
    /// A text encoder, numbered from 1.
    TextEncoder(u8),
}

/// The name prefixes of each component, with underscores for dots. Where one prefix starts another, the longer comes
/// first.
const PREFIXES: &[(&str, Component)] = &[
    ("lora_unet_", Component::Denoiser),
    ("lora_transformer_", Component::Denoiser),
    ("model_diffusion_model_", Component::Denoiser),
    ("diffusion_model_", Component::Denoiser),
    ("unet_", Component::Denoiser),
    ("transformer_", Component::Denoiser),
    ("lora_te_", Component::TextEncoder(1)),
    ("lora_te1_", Component::TextEncoder(1)),
    ("lora_te2_", Component::TextEncoder(2)),
    ("lora_te3_", Component::TextEncoder(3)),
    ("text_encoder_2_", Component::TextEncoder(2)),
    ("text_encoder_3_", Component::TextEncoder(3)),
    ("text_encoder_", Component::TextEncoder(1)),
    ("cond_stage_model_transformer_", Component::TextEncoder(1)),
    ("conditioner_embedders_0_transformer_", Component::TextEncoder(1)),
];

/// Parts that one library has and another does not, or has under another name.
const SYNONYMS: &[(&str, &str)] = &[
    ("_processor_", "_"),
    ("_to_out_0_", "_to_out_"),
    ("_in_layers_2_", "_conv1_"),
    ("_out_layers_3_", "_conv2_"),
    ("_emb_layers_1_", "_time_emb_proj_"),
    ("_skip_connection_", "_conv_shortcut_"),
];

/// The original UNets number their blocks straight through, with this many to each level.
const BLOCKS_PER_LEVEL: u32 = 3;

/// Returns the component that `name` belongs to, if it names one, and the layer's normalized key within it.
pub(super) fn key(name: &str) -> (Option<Component>, String) {
    let flat = name.replace('.', "_");
    // A dotted prefix must end at a dot, or `transformer_blocks.0` would lose its first word.
    let ends_a_part = |prefix: &str| prefix.starts_with("lora_") || name.as_bytes()[prefix.len() - 1] == b'.';
    let known = PREFIXES.iter().find(|(prefix, _)| flat.starts_with(prefix) && ends_a_part(prefix));
    let rest = &flat[known.map_or(0, |(prefix, _)| prefix.len())..];
    // Some versions of transformers wrap a CLIP encoder in `text_model`, and some do not.
    let rest = rest.strip_prefix("text_model_").unwrap_or(rest);
    let mut key = in_diffusers_blocks(rest).unwrap_or_else(|| rest.into());
    for (from, to) in SYNONYMS {
        if key.contains(from) {
            key = key.replace(from, to);
        }
    }
    (known.map(|(_, component)| *component), key)
}

/// Splits a leading number from the rest: `3_conv` gives `(3, "conv")`.
fn numbered(text: &str) -> Option<(u32, &str)> {
    let (number, rest) = text.split_once('_')?;
    Some((number.parse().ok()?, rest))
}

/// Translates a name in one of the original UNet's blocks to diffusers' name. Returns `None` for other names.
fn in_diffusers_blocks(name: &str) -> Option<String> {
    let kind = |member: u32| if member == 1 { "attentions" } else { "resnets" };
    if let Some((member, rest)) = name.strip_prefix("middle_block_").and_then(numbered) {
        return Some(format!("mid_block_{}_{}_{rest}", kind(member), member / 2));
    }
    if let Some((block, rest)) = name.strip_prefix("input_blocks_").and_then(numbered) {
        let (member, rest) = numbered(rest)?;
        let Some(block) = block.checked_sub(1) else { return Some(format!("conv_in_{rest}")) };
        let level = block / BLOCKS_PER_LEVEL;
        return Some(match rest.strip_prefix("op_") {
            Some(leaf) => format!("down_blocks_{level}_downsamplers_0_conv_{leaf}"),
            None => format!("down_blocks_{level}_{}_{}_{rest}", kind(member), block % BLOCKS_PER_LEVEL),
        });
    }
    let (block, rest) = numbered(name.strip_prefix("output_blocks_")?)?;
    let (member, rest) = numbered(rest)?;
    let level = block / BLOCKS_PER_LEVEL;
    if rest.starts_with("conv_") {
        return Some(format!("up_blocks_{level}_upsamplers_0_{rest}"));
    }
    Some(format!("up_blocks_{level}_{}_{}_{rest}", kind(member), block % BLOCKS_PER_LEVEL))
}
