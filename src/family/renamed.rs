//! What transformers 5 calls the tensors of a file once they are loaded, and so what an adapter calls them.

use std::sync::LazyLock;

use regex::Regex;

/// Patterns with their replacements, in the order in which they apply.
type Steps = &'static [(&'static str, &'static str)];

const NUMBERED_PROJECTIONS: Steps = &[
    (r"(experts\.\d+)\.w1\.", "$1.gate_proj."),
    (r"(experts\.\d+)\.w2\.", "$1.down_proj."),
    (r"(experts\.\d+)\.w3\.", "$1.up_proj."),
];

const VISION_LAYER: Steps = &[
    (r"(?:attention|self)\.query\.", "q_proj."),
    (r"(?:attention|self)\.key\.", "k_proj."),
    (r"(?:attention|self)\.value\.", "v_proj."),
    (r"attention\.output\.dense\.", "attention.o_proj."),
    (r"intermediate\.dense\.", "mlp.fc1."),
    (r"output\.dense\.", "mlp.fc2."),
];

/// The renames of each family. They are tried on any model, since a family may be a part of another.
#[rustfmt::skip]
const FAMILIES: &[&[Steps]] = &[
    // Mixtral, MiniMax
    &[&[(r"\.block_sparse_moe\.", ".mlp.")], NUMBERED_PROJECTIONS],
    // LFM2
    &[NUMBERED_PROJECTIONS],
    // PhiMoE
    &[&[(r"\.block_sparse_moe\.gate\.", ".mlp.router.")]],
    // Granite
    &[&[
        (r"moe\.input_linear\.weight$", "moe.experts.gate_up_proj"),
        (r"moe\.output_linear\.weight$", "moe.experts.down_proj"),
        (r"moe\.router\.layer\.", "moe.router."),
    ]],
    // GPT-NeoX
    &[&[(r"^embed_out\.", "lm_head.")]],
    // Nemotron-H
    &[&[(r"^backbone\.", "model.")]],
    // A tower of CLIP or SigLIP by itself
    &[&[(r"^(?:text|vision)_model\.", "")]],
    // ViT, DeiT, BEiT, AST
    &[&[(r"encoder\.layer\.", "layers.")], VISION_LAYER],
    // Swin
    &[VISION_LAYER],
    // SegFormer
    &[&[
        (r"encoder\.block\.(\d+)\.", "stages.$1.blocks."),
        (r"encoder\.patch_embeddings\.(\d+)\.", "stages.$1.patch_embeddings."),
        (r"self\.sr\.", "sequence_reduction.sequence_reduction."),
        (r"mlp\.dense(\d)\.", "mlp.fc$1."),
        (r"decode_head\.linear_c\.", "decode_head.linear_projections."),
    ], VISION_LAYER],
    // DETR, RT-DETR
    &[&[
        (r"attn\.out_proj\.", "attn.o_proj."),
        (r"(layers\.\d+)\.(fc\d)\.", "$1.mlp.$2."),
        (r"encoder\.encoder\.(\d+)\.", "encoder.aifi.$1."),
    ]],
];

static COMPILED: LazyLock<Vec<Vec<(Regex, &str)>>> = LazyLock::new(|| {
    let compile =
        |&(pattern, new): &(&str, &'static str)| (Regex::new(pattern).expect("a fixed pattern"), new);
    FAMILIES.iter().map(|family| family.iter().copied().flatten().map(compile).collect()).collect()
});

/// The other names that the tensor `stored` may have in a loaded model.
pub fn loaded_names(stored: &str) -> Vec<String> {
    let mut names = Vec::new();
    for steps in COMPILED.iter() {
        let mut name = stored.to_owned();
        for (pattern, new) in steps {
            if pattern.is_match(&name) {
                name = pattern.replace(&name, *new).into_owned();
            }
        }
        if name != stored && !names.contains(&name) {
            names.push(name);
        }
    }
    names
}
