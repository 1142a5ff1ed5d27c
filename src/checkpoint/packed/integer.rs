//! compressed-tensors' `weight_packed`, and what all integer codes in 32-bit words have in common.

use serde_json::Value;

use super::float::{microscaled, nvfp4};
use super::groups::{group_index, group_width, require_symmetry};
use super::layer::{PackedLayer, Weight, matrix, stored};
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::format::Scheme;
use crate::shape;
use crate::tensor::{Affine, Packing, Span, Tensor};

pub(super) fn word_matrix(tensor: &Tensor, what: &str) -> Result<(u64, u64)> {
    if !matches!(tensor.dtype(), DType::I32 | DType::U32) {
        bail!("its {what} are {}, not 32-bit words", tensor.dtype());
    }
    matrix(tensor, what)
}

pub(super) fn compressed_tensors(layer: &mut PackedLayer) -> Result<Option<Weight>> {
    let packed = layer.part(".weight_packed")?;
    let scales = layer.part(".weight_scale")?;
    if packed.dtype() != DType::U8 {
        return pack_quantized(layer, &packed, scales);
    }
    match layer.optional(".weight_global_scale")? {
        Some(global) => layer.weight(Scheme::NvFp4, nvfp4(&packed, &scales, global, true)?),
        None if scales.dtype() == DType::U8 => {
            layer.weight(Scheme::MxFp4, microscaled(&packed, DType::F4, &scales)?)
        }
        None => bail!("its weight_global_scale is missing"),
    }
}

/// How the fields of a row lie in its words.
#[derive(Clone, Copy)]
struct Spacing {
    bits: u64,
    /// Older files keep whole fields in each word; newer ones let a field cross into the next.
    are_whole: bool,
}

fn pack_quantized(layer: &mut PackedLayer, packed: &Tensor, scales: Tensor) -> Result<Option<Weight>> {
    let (rows, words) = word_matrix(packed, "codes")?;
    let columns = stated_columns(layer, rows, words)?;
    let spacing = spacing(layer, columns, words)?;
    let bits = spacing.bits;
    let codes = if spacing.are_whole {
        let padded = Tensor::unpacked(
            &[rows * words, 32 / bits],
            stored(packed)?,
            bits as u32,
            Packing::Bytes(4),
            None,
        );
        padded.reshaped(&[rows, words * (32 / bits)]).sliced(&[Span::range(0..rows), Span::range(0..columns)])
    } else {
        Tensor::unpacked(&[rows, columns], stored(packed)?, bits as u32, Packing::Bytes(4 * words), None)
    };
    let zeros = zero_points(layer, &scales, rows, spacing)?;
    let groups = shape::as_table(scales.shape()).1;
    let block = if scales.len() == 1 {
        (rows, columns)
    } else {
        (1, group_width(columns, groups, layer.group_settings("group_size"))?)
    };
    let column_blocks = group_index(layer)?;
    let affine = Affine { zeros: Some(zeros), column_blocks, ..Affine::new(codes, scales, block) };
    layer.weight(Scheme::Int { bits }, affine.tensor()?)
}

fn stated_columns(layer: &mut PackedLayer, rows: u64, words: u64) -> Result<u64> {
    let stated = layer.part(".weight_shape")?;
    match stated.values::<f64>(0, stated.len().min(3) as usize)?[..] {
        [own, columns] if own == rows as f64 && (1.0..=32.0 * words as f64).contains(&columns) => {
            Ok(columns as u64)
        }
        _ => bail!("its weight_shape does not match its codes"),
    }
}

fn spacing(layer: &PackedLayer, columns: u64, words: u64) -> Result<Spacing> {
    let fits_crossing = |bits: u64| (columns * bits).div_ceil(32) == words;
    let fits_whole = |bits: u64| columns.div_ceil(32 / bits) == words;
    let stated: Vec<u64> = layer.group_settings("num_bits").filter_map(Value::as_u64).collect();
    let possible = (1..=8).filter(|bits| stated.is_empty() || stated.contains(bits));
    match possible.filter(|&bits| fits_crossing(bits) || fits_whole(bits)).collect::<Vec<_>>()[..] {
        [bits] => Ok(Spacing { bits, are_whole: !fits_crossing(bits) }),
        _ => bail!("its bit width needs num_bits in config.json"),
    }
}

fn zero_points(
    layer: &mut PackedLayer,
    scales: &Tensor,
    rows: u64,
    Spacing { bits, are_whole }: Spacing,
) -> Result<Tensor> {
    let groups = shape::as_table(scales.shape()).1;
    let Some(zeros) = layer.optional(".weight_zero_point")? else {
        require_symmetry(layer)?;
        return Ok(Tensor::constant(scales.shape(), (1 << (bits - 1)) as f32));
    };
    if are_whole || word_matrix(&zeros, "zeros")? != ((rows * bits).div_ceil(32), groups) {
        bail!("the layout of its zero points is not known");
    }
    Ok(Tensor::unpacked(&[groups, rows], stored(&zeros)?, bits as u32, Packing::WordColumns(groups), None)
        .transposed())
}
