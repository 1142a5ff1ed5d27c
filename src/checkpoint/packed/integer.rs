//! Integer codes in 32-bit words: GPTQ, AWQ, compressed-tensors and MLX.

use serde_json::Value;

use super::float::{microscaled, nvfp4};
use super::layer::{Layer, Weight, matrix, row_bytes, stored, with_columns};
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::shape;
use crate::tensor::{Affine, Packing, Span, Tensor};

fn word_matrix(tensor: &Tensor, what: &str) -> Result<(u64, u64)> {
    if !matches!(tensor.dtype(), DType::I32 | DType::U32) {
        bail!("its {what} are {}, not 32-bit words", tensor.dtype());
    }
    matrix(tensor, what)
}

/// The width of each of `groups`, from the configuration where the last one is partial.
fn group_width<'a>(columns: u64, groups: u64, configured: impl Iterator<Item = &'a Value>) -> Result<u64> {
    let even = (groups > 0 && columns.is_multiple_of(groups)).then(|| columns / groups);
    match configured
        .filter_map(Value::as_u64)
        .chain(even)
        .find(|&width| width > 0 && columns.div_ceil(width) == groups)
    {
        Some(width) => Ok(width),
        None => bail!("its group size needs config.json"),
    }
}

pub(super) fn gptq_or_awq(layer: &mut Layer) -> Result<Option<Weight>> {
    let (codes, scales, zeros) = (layer.part(".qweight")?, layer.part(".scales")?, layer.part(".qzeros")?);
    let (code_rows, code_columns) = word_matrix(&codes, "codes")?;
    let (zero_rows, zero_columns) = word_matrix(&zeros, "zeros")?;
    let (groups, outputs) = matrix(&scales, "scales")?;
    let config = layer.config();
    let variant = ["checkpoint_format", "format", "version"]
        .iter()
        .find_map(|key| config[key].as_str())
        .unwrap_or("")
        .to_lowercase();
    let bits = 32 * zero_columns / outputs;
    if zero_rows != groups || 32 * zero_columns != bits * outputs {
        bail!("its zeros do not match its scales, so it is neither GPTQ nor AWQ's GEMM layout");
    }
    let (scheme, codes, zeros) = if code_columns == outputs && [2, 3, 4, 8].contains(&bits) {
        // Version 1 stores each zero less one. The tensors do not show which version they are.
        let table = match &*variant {
            _ if config.is_null() => bail!("whether it is GPTQ v1 or v2 needs config.json"),
            "" | "gptq" => Some((1..=1 << bits).map(|zero| (zero % (1 << bits)) as f32).collect()),
            "gptq_v2" => None,
            other => bail!("the GPTQ format {other} is not known"),
        };
        let codes = Tensor::unpacked(
            &[outputs, code_rows * 32 / bits],
            stored(&codes)?,
            bits as u32,
            Packing::WordColumns(outputs),
            None,
        );
        let zeros = Tensor::unpacked(
            &[groups, outputs],
            stored(&zeros)?,
            bits as u32,
            Packing::Bytes(4 * zero_columns),
            table,
        );
        (format!("GPTQ{bits}"), codes, zeros.transposed())
    } else if code_columns == zero_columns && bits == 4 && ["", "gemm"].contains(&&*variant) {
        let unpack = |words: &Tensor, columns| {
            Ok::<_, crate::error::Error>(Tensor::unpacked(
                &[outputs, columns],
                stored(words)?,
                4,
                Packing::NibbleColumns(code_columns),
                None,
            ))
        };
        ("AWQ4".into(), unpack(&codes, code_rows)?, unpack(&zeros, groups)?)
    } else {
        bail!("its layout is neither GPTQ at 2, 3, 4 or 8 bits nor AWQ's GEMM");
    };
    let width = group_width(codes.shape()[1], groups, [&config["group_size"]].into_iter())?;
    let column_blocks = layer.optional(".g_idx")?;
    layer.weight(
        scheme,
        Affine { zeros: Some(zeros), column_blocks, ..Affine::new(codes, scales.transposed(), (1, width)) }
            .tensor()?,
    )
}

pub(super) fn compressed_tensors(layer: &mut Layer) -> Result<Option<Weight>> {
    let (packed, scales) = (layer.part(".weight_packed")?, layer.part(".weight_scale")?);
    match (packed.dtype(), layer.optional(".weight_global_scale")?) {
        (DType::U8, Some(global)) => layer.weight("NVFP4", nvfp4(&packed, &scales, global, true)?),
        (DType::U8, None) if scales.dtype() == DType::U8 => {
            layer.weight("MXFP4", microscaled(&packed, DType::F4, &scales)?)
        }
        _ => pack_quantized(layer, &packed, scales),
    }
}

fn pack_quantized(layer: &mut Layer, packed: &Tensor, scales: Tensor) -> Result<Option<Weight>> {
    let (rows, words) = word_matrix(packed, "codes")?;
    let true_shape = layer.part(".weight_shape")?;
    let columns = match true_shape.values::<f64>(0, true_shape.len().min(3) as usize)?[..] {
        [stated, columns] if stated == rows as f64 && (1.0..=32.0 * words as f64).contains(&columns) => {
            columns as u64
        }
        _ => bail!("its weight_shape does not match its codes"),
    };
    // Older files keep whole fields in each word; newer ones let fields cross words.
    let crossing = |bits: u64| (columns * bits).div_ceil(32) == words;
    let whole = |bits: u64| columns.div_ceil(32 / bits) == words;
    let mut widths: Vec<u64> = layer.group_settings("num_bits").filter_map(Value::as_u64).collect();
    if widths.is_empty() {
        widths.extend(1..=8);
    }
    widths.retain(|&bits| (1..=8).contains(&bits) && (crossing(bits) || whole(bits)));
    widths.sort_unstable();
    widths.dedup();
    let [bits] = widths[..] else { bail!("its bit width needs num_bits in config.json") };
    let is_old = 32 % bits != 0 && !crossing(bits);
    let codes = match is_old {
        false => {
            Tensor::unpacked(&[rows, columns], stored(packed)?, bits as u32, Packing::Bytes(4 * words), None)
        }
        true => Tensor::unpacked(
            &[rows * words, 32 / bits],
            stored(packed)?,
            bits as u32,
            Packing::Bytes(4),
            None,
        )
        .reshaped(&[rows, words * (32 / bits)])
        .sliced(&[Span::range(0..rows), Span::range(0..columns)]),
    };
    let groups = shape::as_table(scales.shape()).1;
    let zeros = match layer.optional(".weight_zero_point")? {
        Some(zeros) if !is_old && word_matrix(&zeros, "zeros")? == ((rows * bits).div_ceil(32), groups) => {
            Tensor::unpacked(
                &[groups, rows],
                stored(&zeros)?,
                bits as u32,
                Packing::WordColumns(groups),
                None,
            )
            .transposed()
        }
        Some(_) => bail!("the layout of its zero points is not known"),
        None if layer.group_settings("symmetric").map(|flag| flag == false).reduce(|a, b| a && b)
            == Some(true) =>
        {
            bail!("its weight_zero_point is missing")
        }
        None => Tensor::constant(scales.shape(), (1 << (bits - 1)) as f32),
    };
    let block = if scales.len() == 1 {
        (rows, columns)
    } else {
        (1, group_width(columns, groups, layer.group_settings("group_size"))?)
    };
    let column_blocks = layer.optional(".weight_g_idx")?;
    layer.weight(
        format!("INT{bits}"),
        Affine { zeros: Some(zeros), column_blocks, ..Affine::new(codes, scales, block) }.tensor()?,
    )
}

pub(super) fn mlx(layer: &mut Layer) -> Result<Option<Weight>> {
    if layer.dtype(".weight") != Some(DType::U32) {
        return Ok(None);
    }
    let (packed, scales) = (layer.part(".weight")?, layer.part(".scales")?);
    let settings = Some(&layer.config()[layer.name]).filter(|own| own.is_object()).unwrap_or(layer.config());
    let (bytes, groups) = (row_bytes(&packed)?, shape::as_table(scales.shape()).1);
    let (Some(bits @ 1..=8), Some(width)) = (settings["bits"].as_u64(), settings["group_size"].as_u64())
    else {
        bail!("its bits and group size need `quantization` in config.json");
    };
    if groups.checked_mul(width).and_then(|columns| columns.checked_mul(bits)) != Some(8 * bytes) {
        bail!("its shapes do not agree with {bits} bits in groups of {width}, as config.json has it");
    }
    match (scales.dtype(), bits, width) {
        (DType::U8, 4, 16) => {
            layer.weight("NVFP4", nvfp4(&packed, &scales, Tensor::constant(&[], 1.0), false)?)
        }
        (DType::U8, 4, 32) => layer.weight("MXFP4", microscaled(&packed, DType::F4, &scales)?),
        (DType::U8, 8, 32) => layer.weight("MXFP8", microscaled(&packed, DType::F8_E4M3, &scales)?),
        _ => {
            let codes = Tensor::unpacked(
                &with_columns(&packed, groups * width)?,
                stored(&packed)?,
                bits as u32,
                Packing::Bytes(bytes),
                None,
            );
            let biases = Some(layer.part(".biases")?);
            layer.weight(
                format!("MLX{bits}"),
                Affine { biases, ..Affine::new(codes, scales, (1, width)) }.tensor()?,
            )
        }
    }
}
