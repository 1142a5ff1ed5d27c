//! Small floats with scales: FP8, MXFP8, MXFP4 and the NVFP4 variants.

use serde_json::Value;

use super::groups::{group_index, require_symmetry};
use super::layer::{PackedLayer, Weight, matrix, reinterpreted, row_bytes, stored, with_columns};
use super::method;
use crate::display::human;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::format::{Format, Granularity, Scheme};
use crate::shape::{self, Shape};
use crate::tensor::{Affine, Packing, Span, Tensor};

const E2M1: [f32; 16] =
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0];

/// Codes that share a scale.
const MX_GROUP: u64 = 32;
const NVFP4_GROUP: u64 = 16;

/// ComfyUI's formats besides those that start with `float8`.
const COMFY_FORMATS: &[&str] = &["", "nvfp4", "mxfp8", "int8_tensorwise"];

fn is_narrow(dtype: DType) -> bool {
    dtype == DType::NVFP4 || !dtype.is_block() && dtype.bits() <= 8
}

/// Decodes a weight with an `X.scale`. llama.cpp multiplies a weight of any type by it, but elsewhere the name may
/// mean anything.
pub(super) fn beside_a_scale(layer: &mut PackedLayer) -> Result<Option<Weight>> {
    let checkpoint = layer.model.checkpoint;
    let (Some(weight), Some(scale)) = (layer.entry(".weight"), layer.entry(".scale")) else {
        return Ok(None);
    };
    let (Format::Gguf, Some(dtype)) = (checkpoint.format, weight.dtype().filter(|&dtype| !is_narrow(dtype)))
    else {
        return scaled(layer);
    };
    let is_for_llama_cpp = layer.name.starts_with("blk.") || layer.name == "output";
    let is_one_for_each_matrix = match weight.shape[..] {
        [_, _] => scale.elements() == 1,
        [experts, _, _] => scale.elements() == experts,
        _ => false,
    };
    // Gemma 4 trains such a scale as a parameter of its own, which transformers has apart from the weight.
    let is_parameter = layer.name.ends_with("ffn_down_exps")
        && checkpoint.architecture().is_some_and(|name| name.starts_with("gemma4"));
    if !is_for_llama_cpp || !is_one_for_each_matrix || is_parameter {
        return Ok(None);
    }
    let tensor = Affine::uniform(layer.part(".weight")?, layer.part(".scale")?).tensor()?;
    layer.weight(Scheme::Scaled(dtype), tensor)
}

/// Decodes fused experts with scales. FBGEMM stores each expert as inputs × outputs, with a scale for each output
/// whatever the shape of the scales.
pub(super) fn fbgemm_experts(layer: &mut PackedLayer) -> Result<Option<Weight>> {
    let is_fbgemm = method::name(layer.config()) == "fbgemm_fp8";
    let Some(stack) = layer.entry("").filter(|stack| stack.dtype().is_some_and(is_narrow)) else {
        return Ok(None);
    };
    let (&[experts, inputs, outputs], Some(DType::F8_E4M3)) = (&stack.shape[..], stack.dtype()) else {
        return scaled(layer);
    };
    let is_by_row = layer.entry(layer.anchor).is_some_and(|scales| scales.shape[..] == [experts, outputs, 1]);
    if !is_fbgemm && is_by_row && inputs == outputs {
        bail!("whether its scales are for rows or for columns needs config.json");
    }
    if !is_fbgemm && !is_by_row {
        return scaled(layer);
    }
    let tensor = Affine::new(layer.part("")?, layer.part(layer.anchor)?, (inputs, 1)).tensor()?;
    layer.weight(Scheme::Codes(DType::F8_E4M3, Granularity::Channel), tensor)
}

/// Decodes codes of at most 8 bits with their scales.
pub(super) fn scaled(layer: &mut PackedLayer) -> Result<Option<Weight>> {
    let Some(dtype) = layer.dtype(layer.codes).filter(|&dtype| is_narrow(dtype)) else { return Ok(None) };
    let codes = layer.part(layer.codes)?;
    let scales = layer.part(layer.anchor)?;
    let comfy = layer.comfy_format()?;
    if let Some(format) =
        comfy.as_deref().filter(|format| !COMFY_FORMATS.contains(format) && !format.starts_with("float8"))
    {
        bail!("ComfyUI's format {format} is not known");
    }
    let is_comfy = comfy.is_some();
    let has_exponent_scales = matches!(scales.dtype(), DType::U8 | DType::F8_E8M0 | DType::F8_E8M0FNU);
    match dtype {
        DType::U8 if layer.has(".weight_scale_2") => {
            let global = layer.part(".weight_scale_2")?;
            let tensor = if is_comfy {
                comfy_nvfp4(&codes, &scales, global)
            } else {
                nvfp4(&codes, &scales, global, false)
            };
            layer.weight(Scheme::NvFp4, tensor?)
        }
        DType::U8 | DType::I8 if has_exponent_scales => {
            layer.weight(Scheme::MxFp4, microscaled(&codes, DType::F4, &scales)?)
        }
        DType::F4 if has_exponent_scales => {
            layer.weight(Scheme::MxFp4, in_groups(codes, exponents(&scales)?, MX_GROUP)?)
        }
        DType::U8 | DType::BOOL => bail!("the layout of {dtype} codes with this scale is not known"),
        _ if has_exponent_scales && is_comfy => {
            let (rows, columns) = matrix(&codes, "codes")?;
            let scales = untiled(&exponents(&scales)?, rows, columns.div_ceil(MX_GROUP))?;
            layer.weight(Scheme::MxFp8, in_groups(codes, scales, MX_GROUP)?)
        }
        _ if has_exponent_scales => in_blocks(layer, codes, exponents(&scales)?),
        _ => in_blocks(layer, codes, scales),
    }
}

/// Decodes codes with one scale for each tensor, row or block of any size.
fn in_blocks(layer: &mut PackedLayer, codes: Tensor, scales: Tensor) -> Result<Option<Weight>> {
    if scales.dtype().is_integral() {
        bail!("its scales are {}, not floats", scales.dtype());
    }
    let (block, granularity) = block_of(layer, codes.shape(), scales.shape())?;
    let scheme = match codes.dtype() {
        DType::NVFP4 => Scheme::Scaled(DType::NVFP4),
        _ if scales.dtype() == DType::F8_E8M0 && block == (1, MX_GROUP) => Scheme::MxFp8,
        dtype => Scheme::Codes(dtype, granularity),
    };
    let zeros = layer.optional(".weight_zero_point")?;
    if zeros.is_none() && codes.dtype().is_integral() {
        require_symmetry(layer)?;
    }
    let column_blocks = group_index(layer)?;
    layer.weight(scheme, Affine { zeros, column_blocks, ..Affine::new(codes, scales, block) }.tensor()?)
}

/// Applies one scale to each `width` codes of a row. Fails if the scales have another shape, even with the right
/// count, since their order would differ.
fn in_groups(codes: Tensor, scales: Tensor, width: u64) -> Result<Tensor> {
    let across = shape::as_table(codes.shape()).1.div_ceil(width);
    if scales.shape().len() > 1 && scales.shape().last() != Some(&across) {
        bail!(
            "{} scales do not suit a weight of {}",
            human::shape(scales.shape()),
            human::shape(codes.shape())
        );
    }
    Affine::new(codes, scales, (1, width)).tensor()
}

/// Returns the rows and columns that one scale covers.
fn block_of(layer: &PackedLayer, weight: &[u64], scales: &[u64]) -> Result<((u64, u64), Granularity)> {
    let (all_rows, columns) = shape::as_table(weight);
    let rows = weight.iter().rev().nth(1).copied().unwrap_or(1);
    let count = shape::len(scales);
    if count == 1 {
        return Ok(((all_rows, columns), Granularity::Tensor));
    }
    if count == all_rows && matches!(scales, [.., 1] | [_]) {
        return Ok(((1, columns), Granularity::Channel));
    }
    if weight.len() == 3 && count == weight[0] && scales.first() == Some(&count) {
        return Ok(((rows, columns), Granularity::Tensor));
    }
    // ModelOpt has a dimension of 1 after each of the two.
    let (&[down, 1, across, 1] | &[.., down, across]) = scales else {
        bail!("{} scales do not suit a weight of {}", human::shape(scales), human::shape(weight));
    };
    let evident = evident_block(rows, down).zip(evident_block(columns, across));
    let fits = |block: &(u64, u64)| rows.div_ceil(block.0) == down && columns.div_ceil(block.1) == across;
    match stated_blocks(layer).chain(evident).find(fits) {
        Some(block) => Ok((block, Granularity::Block)),
        None => bail!("its block size needs weight_block_size in config.json"),
    }
}

fn stated_blocks<'a>(layer: &PackedLayer<'a>) -> impl Iterator<Item = (u64, u64)> + use<'a> {
    let pair = |value: &Value| Some((value[0].as_u64()?.max(1), value[1].as_u64()?.max(1)));
    let blocks = layer.group_settings("block_structure").chain([&layer.config()["weight_block_size"]]);
    let groups = layer.group_settings("group_size").filter_map(|size| Some((1, size.as_u64()?.max(1))));
    blocks.filter_map(pair).chain(groups)
}

/// Infers a block size from the shapes. A partial last block would mislead, so it accepts only a power of two or a
/// single block.
fn evident_block(len: u64, count: u64) -> Option<u64> {
    let block = len.checked_div(count)?;
    let is_round = count == 1 || block.is_power_of_two();
    (block * count == len && is_round).then_some(block.max(1))
}

fn exponents(scales: &Tensor) -> Result<Tensor> {
    reinterpreted(scales, DType::F8_E8M0)
}

/// Decodes an MX format: codes of `dtype`, with a power-of-two scale for each 32.
pub(super) fn microscaled(codes: &Tensor, dtype: DType, scales: &Tensor) -> Result<Tensor> {
    in_groups(reinterpreted(codes, dtype)?, exponents(scales)?, MX_GROUP)
}

pub(super) fn gpt_oss(layer: &mut PackedLayer) -> Result<Option<Weight>> {
    if layer.dtype("_blocks") != Some(DType::U8) {
        return Ok(None);
    }
    let blocks = layer.part("_blocks")?;
    let scales = layer.part("_scales")?;
    let [ref leading @ .., count, 16] = *blocks.shape() else { bail!("its blocks are not 16 bytes each") };
    if blocks.is_empty() {
        bail!("it has no blocks");
    }
    let rows: Shape = leading.iter().copied().chain([count * 16]).collect();
    layer.weight(Scheme::MxFp4, microscaled(&blocks.reshaped(&rows), DType::F4, &scales)?)
}

/// Decodes NVFP4: E2M1 codes, an E4M3 scale for each 16, and a global scale for each matrix that multiplies or
/// divides those.
pub(super) fn nvfp4(codes: &Tensor, scales: &Tensor, global: Tensor, divides: bool) -> Result<Tensor> {
    let scales =
        Affine { divides, ..Affine::uniform(reinterpreted(scales, DType::F8_E4M3)?, global) }.tensor()?;
    in_groups(reinterpreted(codes, DType::F4)?, scales, NVFP4_GROUP)
}

fn comfy_nvfp4(codes: &Tensor, scales: &Tensor, global: Tensor) -> Result<Tensor> {
    let (rows, _) = matrix(codes, "codes")?;
    let bytes = row_bytes(codes)?;
    let values = Tensor::unpacked(
        &with_columns(codes, 2 * bytes)?,
        stored(codes)?,
        4,
        Packing::SwappedNibbles(bytes),
        Some(E2M1.into()),
    );
    let scales = untiled(&reinterpreted(scales, DType::F8_E4M3)?, rows, (2 * bytes).div_ceil(NVFP4_GROUP))?;
    Affine::new(values, Affine::uniform(scales, global).tensor()?, (1, NVFP4_GROUP)).tensor()
}

/// Puts ComfyUI's scales in row-major order. It pads them to tiles of 128 rows by 4 columns, and stores each as 32 ×
/// 4 × 4.
fn untiled(scales: &Tensor, rows: u64, columns: u64) -> Result<Tensor> {
    let down = rows.div_ceil(128);
    let across = columns.div_ceil(4);
    if scales.len() != down * across * 512 {
        bail!(
            "its {} scales are not whole tiles for {rows} × {columns} blocks",
            human::shape(scales.shape())
        );
    }
    let padded = scales
        .reshaped(&[down, across, 32, 4, 4])
        .permuted(&[0, 3, 2, 1, 4])
        .reshaped(&[down * 128, across * 4]);
    Ok(padded.sliced(&[Span::range(0..rows), Span::range(0..columns)]))
}
