//! bitsandbytes: 4-bit codes into a table from the file, and its 8-bit form.

use serde::Deserialize;

use super::layer::{PackedLayer, Weight, stored};
use crate::dtype::DType;
use crate::error::{Result, bail, failure};
use crate::format::{Granularity, Scheme};
use crate::shape::{self, Shape};
use crate::tensor::{Affine, Packing, Tensor};

#[derive(Deserialize)]
struct QuantState {
    shape: Shape,
    blocksize: u64,
    nested_blocksize: Option<u64>,
    nested_offset: Option<f32>,
}

pub(super) fn four_bit(layer: &mut PackedLayer) -> Result<Option<Weight>> {
    let codes = layer.codes;
    let state_of = |kind| format!("{codes}.quant_state.bitsandbytes__{kind}");
    let (kind, scheme) =
        if layer.has(&state_of("fp4")) { ("fp4", Scheme::BnbFp4) } else { ("nf4", Scheme::Nf4) };
    // Its 8-bit optimizers keep an `absmax` too.
    if codes.is_empty() && !layer.has(codes) {
        return Ok(None);
    }
    let state = QuantState::deserialize(layer.json(&state_of(kind))?)
        .map_err(|cause| failure!("its quant_state is not understood: {cause}"))?;
    let count = shape::checked_len(&state.shape)?;
    let packed = stored(&layer.part(codes)?)?;
    if packed.bytes != count.div_ceil(2) {
        bail!("its {} bytes do not hold the {count} values that its quant_state claims", packed.bytes);
    }
    let scales = scales(layer, &state)?;
    let packing = Packing::SwappedNibbles(packed.bytes);
    let codes =
        Tensor::unpacked(&[count], packed, 4, packing, table(layer, &format!("{codes}.quant_map"), 16)?);
    layer.weight(scheme, Affine::new(codes, scales, (1, state.blocksize)).tensor()?.reshaped(&state.shape))
}

/// Returns the block scales. With double quantization they are codes themselves, with their own table and scales.
fn scales(layer: &mut PackedLayer, state: &QuantState) -> Result<Tensor> {
    let scales = layer.part(layer.anchor)?;
    let Some(outer) = layer.optional(&format!("{}.nested_absmax", layer.codes))? else {
        if scales.dtype() == DType::U8 {
            bail!("its nested_absmax is missing");
        }
        return Ok(scales);
    };
    let (Some(width), Some(offset), DType::U8) =
        (state.nested_blocksize, state.nested_offset, scales.dtype())
    else {
        bail!("its quant_state does not describe its nested scales");
    };
    let table = table(layer, &format!("{}.nested_quant_map", layer.codes), 256)?;
    let codes = Tensor::unpacked(&[scales.len()], stored(&scales)?, 8, Packing::Bytes(scales.len()), table);
    let biases = Some(Tensor::constant(outer.shape(), offset));
    Affine { biases, ..Affine::new(codes, outer, (1, width)) }.tensor()
}

fn table(layer: &mut PackedLayer, suffix: &str, entries: usize) -> Result<Option<Vec<f32>>> {
    match layer.part(suffix)? {
        table if table.len() == entries as u64 => table.values(0, entries).map(Some),
        table => bail!("one of its tables has {} entries, not {entries}", table.len()),
    }
}

pub(super) fn eight_bit(layer: &mut PackedLayer) -> Result<Option<Weight>> {
    if layer.dtype(".weight") != Some(DType::I8) {
        return Ok(None);
    }
    let codes = layer.part(".weight")?;
    let scales = Affine::divided(layer.part(".SCB")?, 127.0)?;
    // Any format but 0 is tiled for one kind of GPU.
    if let Some(format) = layer.optional(".weight_format")?
        && layer.checks_values
        && (format.len() != 1 || format.values::<f32>(0, 1)? != [0.0])
    {
        bail!("its weight_format is not that of plain rows");
    }
    let columns = shape::as_table(codes.shape()).1;
    layer.weight(
        Scheme::Codes(DType::I8, Granularity::Channel),
        Affine::new(codes, scales, (1, columns)).tensor()?,
    )
}
