//! Small floats with scales: FP8, MXFP8, MXFP4 and the NVFP4 variants.

use serde_json::Value;

use super::layer::{Layer, Weight, matrix, reinterpreted, row_bytes, stored, with_columns};
use crate::dtype::DType;
use crate::error::{Result, bail, failure};
use crate::human;
use crate::shape::{self, Shape};
use crate::tensor::{Affine, Packing, Span, Tensor};

const E2M1: [f32; 16] =
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0];

/// `X.weight` and a scale beside it.
pub(super) fn scaled_weight(layer: &mut Layer) -> Result<Option<Weight>> {
    scaled(layer, ".weight")
}

/// Fused experts, whose names do not end in `.weight`.
pub(super) fn scaled_experts(layer: &mut Layer) -> Result<Option<Weight>> {
    scaled(layer, "")
}

fn scaled(layer: &mut Layer, codes: &str) -> Result<Option<Weight>> {
    let is_narrow = |dtype: &DType| *dtype == DType::NVFP4 || !dtype.is_block() && dtype.bits() <= 8;
    let Some(dtype) = layer.dtype(codes).filter(is_narrow) else { return Ok(None) };
    let (codes, scales) = (layer.part(codes)?, layer.part(layer.anchor)?);
    let comfy = layer.comfy_format()?;
    if layer.has(".pre_quant_scale") {
        bail!("the meaning of its pre_quant_scale is not known");
    } else if let Some(format) = comfy.as_deref()
        && !["", "nvfp4", "mxfp8", "int8_tensorwise"].contains(&format)
        && !format.starts_with("float8")
    {
        bail!("ComfyUI's format {format} is not known");
    }
    let has_exponent_scales = matches!(scales.dtype(), DType::U8 | DType::F8_E8M0 | DType::F8_E8M0FNU);
    let columns = shape::as_table(codes.shape()).1;
    match dtype {
        DType::U8 if layer.has(".weight_scale_2") => {
            let global = layer.part(".weight_scale_2")?;
            let tensor = if comfy.is_some() {
                comfy_nvfp4(&codes, &scales, global)
            } else {
                nvfp4(&codes, &scales, global, false)
            };
            layer.weight("NVFP4", tensor?)
        }
        DType::U8 | DType::I8 if has_exponent_scales => {
            layer.weight("MXFP4", microscaled(&codes, DType::F4, &scales)?)
        }
        DType::F4 if has_exponent_scales => {
            layer.weight("MXFP4", Affine::new(codes, exponents(&scales)?, (1, 32)).tensor()?)
        }
        DType::U8 | DType::BOOL => bail!("the layout of {dtype} codes with this scale is not known"),
        _ if has_exponent_scales && comfy.is_some() => {
            let scales = untiled(&exponents(&scales)?, matrix(&codes, "codes")?.0, columns.div_ceil(32))?;
            layer.weight("MXFP8", Affine::new(codes, scales, (1, 32)).tensor()?)
        }
        _ => {
            let scales = if has_exponent_scales { exponents(&scales)? } else { scales };
            let (block, granularity) = block_of(layer, codes.shape(), scales.shape())?;
            let scheme = match dtype {
                DType::NVFP4 => "NVFP4_SCALED".into(),
                _ if has_exponent_scales && block == (1, 32) => "MXFP8".into(),
                _ => format!(
                    "{}{}_{granularity}",
                    if dtype.is_integral() { "INT" } else { "FP" },
                    dtype.bits()
                ),
            };
            let zeros = layer.optional(".weight_zero_point")?;
            layer.weight(scheme, Affine { zeros, ..Affine::new(codes, scales, block) }.tensor()?)
        }
    }
}

/// The rows and columns that one scale covers.
fn block_of(layer: &Layer, weight: &[u64], scales: &[u64]) -> Result<((u64, u64), &'static str)> {
    let (all_rows, columns) = shape::as_table(weight);
    let rows = weight.iter().rev().nth(1).copied().unwrap_or(1);
    let count = shape::len(scales);
    let grid = match *scales {
        _ if count == 1 => return Ok(((all_rows, columns), "TENSOR")),
        [.., 1] | [_] if count == all_rows => return Ok(((1, columns), "CHANNEL")),
        [first, ..] if weight.len() == 3 && count == first && first == weight[0] => {
            return Ok(((rows, columns), "TENSOR"));
        }
        [down, 1, across, 1] | [.., down, across] => (down, across),
        _ => bail!("{} scales do not suit a weight of {}", human::shape(scales), human::shape(weight)),
    };
    let pair = |value: &Value| Some((value[0].as_u64()?.max(1), value[1].as_u64()?.max(1)));
    let blocks = layer
        .group_settings("block_structure")
        .chain([&layer.config()["weight_block_size"]])
        .filter_map(pair);
    let groups = layer.group_settings("group_size").filter_map(|size| Some((1, size.as_u64()?.max(1))));
    // Dividing the shapes misleads when the last block is partial, so only a round result is believed.
    let evident = |len: u64, count: u64| {
        (count > 0 && len.is_multiple_of(count) && (count == 1 || (len / count).is_power_of_two()))
            .then(|| (len / count).max(1))
    };
    let mut candidates = blocks.chain(groups).chain(evident(rows, grid.0).zip(evident(columns, grid.1)));
    let block = candidates.find(|block| (rows.div_ceil(block.0), columns.div_ceil(block.1)) == grid);
    Ok((block.ok_or_else(|| failure!("its block size needs weight_block_size in config.json"))?, "BLOCK"))
}

fn exponents(scales: &Tensor) -> Result<Tensor> {
    reinterpreted(scales, DType::F8_E8M0)
}

/// Codes of `dtype` with one power of two for each 32.
pub(super) fn microscaled(codes: &Tensor, dtype: DType, scales: &Tensor) -> Result<Tensor> {
    Affine::new(reinterpreted(codes, dtype)?, exponents(scales)?, (1, 32)).tensor()
}

pub(super) fn gpt_oss(layer: &mut Layer) -> Result<Option<Weight>> {
    if layer.dtype("_blocks") != Some(DType::U8) {
        return Ok(None);
    }
    let (blocks, scales) = (layer.part("_blocks")?, layer.part("_scales")?);
    let [ref leading @ .., count, 16] = *blocks.shape() else { bail!("its blocks are not 16 bytes each") };
    let rows: Shape = leading.iter().copied().chain([count * 16]).collect();
    layer.weight("MXFP4", microscaled(&blocks.reshaped(&rows), DType::F4, &scales)?)
}

/// E2M1 codes, an E4M3 scale for each 16, and one global scale that multiplies or divides those.
pub(super) fn nvfp4(codes: &Tensor, scales: &Tensor, global: Tensor, divides: bool) -> Result<Tensor> {
    let scales =
        Affine { divides, ..Affine::uniform(reinterpreted(scales, DType::F8_E4M3)?, global) }.tensor()?;
    Affine::new(reinterpreted(codes, DType::F4)?, scales, (1, 16)).tensor()
}

fn comfy_nvfp4(codes: &Tensor, scales: &Tensor, global: Tensor) -> Result<Tensor> {
    let (rows, bytes) = (matrix(codes, "codes")?.0, row_bytes(codes)?);
    let values = Tensor::unpacked(
        &with_columns(codes, 2 * bytes)?,
        stored(codes)?,
        4,
        Packing::SwappedNibbles(bytes),
        Some(E2M1.into()),
    );
    let scales = untiled(&reinterpreted(scales, DType::F8_E4M3)?, rows, bytes.div_ceil(8))?;
    Affine::new(values, Affine::uniform(scales, global).tensor()?, (1, 16)).tensor()
}

/// ComfyUI pads its scales to tiles of 128 rows by 4 columns, and stores each as 32 × 4 × 4.
fn untiled(scales: &Tensor, rows: u64, columns: u64) -> Result<Tensor> {
    let (down, across) = (rows.div_ceil(128), columns.div_ceil(4));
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
