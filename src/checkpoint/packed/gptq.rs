//! GPTQ and AWQ, which have the same three tensors in different layouts.

use serde_json::Value;

use super::groups::group_width;
use super::integer::word_matrix;
use super::layer::{PackedLayer, Weight, matrix, stored};
use super::method;
use crate::error::{Result, bail};
use crate::format::{Scheme, quotable};
use crate::tensor::{Affine, Packing, Tensor};

/// Zeros that are looked at to tell whether a layer is symmetric.
const SAMPLED_ZEROS: u64 = 256;

/// What the settings say that the tensors are. The two versions of GPTQ have the same tensors.
#[derive(Clone, Copy, PartialEq)]
enum Label {
    /// Version 1 stores each zero point minus one.
    GptqV1,
    GptqV2,
    Awq,
}

fn label(settings: &Value) -> Result<Option<Label>> {
    let text = |keys: &[&str]| {
        quotable(keys.iter().find_map(|key| settings[key].as_str()).unwrap_or("")).to_lowercase()
    };
    let method = method::name(settings);
    if method.starts_with("auto") {
        return match (&*text(&["data_type"]), &*text(&["packing_format", "backend"])) {
            ("" | "int", "auto_round" | "auto_round:gptqmodel") => Ok(Some(Label::GptqV2)),
            ("" | "int", "auto_round:auto_gptq") => Ok(Some(Label::GptqV1)),
            ("" | "int", "auto_round:auto_awq") => Ok(Some(Label::Awq)),
            (kind, packing) => bail!("AutoRound's packing_format `{packing}` for `{kind}` is not known"),
        };
    }
    if settings["is_marlin_format"] == true {
        bail!("Marlin's layout is not known");
    }
    match (&*method, &*text(&["checkpoint_format", "format", "version"])) {
        _ if settings.is_null() => Ok(None),
        ("awq", "" | "gemm") | ("", "gemm") => Ok(Some(Label::Awq)),
        ("gptq" | "", "" | "gptq") => Ok(Some(Label::GptqV1)),
        ("gptq" | "", "gptq_v2") => Ok(Some(Label::GptqV2)),
        ("gptq" | "awq" | "", format) => bail!("the format {format} of GPTQ or AWQ is not known"),
        (other, _) => bail!("it has the tensors of GPTQ or AWQ, but the method is {other}"),
    }
}

/// The stored tensors of a layer, and the sizes that they agree on.
struct GptqTensors {
    codes: Tensor,
    zeros: Tensor,
    bits: u64,
    groups: u64,
    outputs: u64,
}

pub(super) fn gptq_or_awq(layer: &mut PackedLayer) -> Result<Option<Weight>> {
    let codes = layer.part(".qweight")?;
    let scales = layer.part(".scales")?;
    let zeros = layer.part(".qzeros")?;
    let (_, code_columns) = word_matrix(&codes, "codes")?;
    let (zero_rows, zero_columns) = word_matrix(&zeros, "zeros")?;
    let (groups, outputs) = matrix(&scales, "scales")?;
    let bits = 32 * zero_columns / outputs;
    if zero_rows != groups || 32 * zero_columns != bits * outputs {
        bail!("its zeros do not match its scales, so it is neither GPTQ nor AWQ's GEMM layout");
    }
    let settings = layer.config();
    if settings["bits"].as_u64().is_some_and(|stated| stated != bits) && !has_exceptions(settings) {
        bail!("it has {bits} bits, and the settings say {}", settings["bits"]);
    }

    let parts = GptqTensors { codes, zeros, bits, groups, outputs };
    let is_gptq = code_columns == outputs && [2, 3, 4, 8].contains(&bits);
    let is_awq = code_columns == zero_columns && bits == 4;
    let (scheme, (codes, zeros)) = match label(settings)? {
        Some(label @ (Label::GptqV1 | Label::GptqV2)) if is_gptq => {
            (Scheme::Gptq { bits }, gptq(layer, &parts, label)?)
        }
        None if is_gptq => bail!("whether it is GPTQ v1 or v2 needs config.json"),
        None | Some(Label::Awq) if is_awq => (Scheme::Awq, awq(&parts)?),
        _ if is_gptq || is_awq => bail!("its shapes and its settings disagree on whether it is GPTQ or AWQ"),
        _ => bail!("its layout is neither GPTQ at 2, 3, 4 or 8 bits nor AWQ's GEMM"),
    };
    let width = group_width(codes.shape()[1], groups, [&settings["group_size"]].into_iter())?;
    let column_blocks = layer.optional(".g_idx")?;
    let are_columns_reordered = settings["desc_act"] == true && settings["static_groups"] != true;
    if are_columns_reordered && groups > 1 && column_blocks.is_none() {
        bail!("its columns are reordered (desc_act), and its g_idx is missing");
    }
    let affine =
        Affine { zeros: Some(zeros), column_blocks, ..Affine::new(codes, scales.transposed(), (1, width)) };
    layer.weight(scheme, affine.tensor()?)
}

/// Returns whether some layers have settings of their own.
fn has_exceptions(settings: &Value) -> bool {
    let is_filled = |key| settings[key].as_object().is_some_and(|layers| !layers.is_empty());
    is_filled("dynamic") || is_filled("extra_config")
}

/// Returns the codes and the zeros, each with a row for each output.
fn gptq(layer: &PackedLayer, parts: &GptqTensors, label: Label) -> Result<(Tensor, Tensor)> {
    let &GptqTensors { bits, groups, outputs, .. } = parts;
    let inputs = parts.codes.shape()[0] * 32 / bits;
    let codes = Tensor::unpacked(
        &[outputs, inputs],
        stored(&parts.codes)?,
        bits as u32,
        Packing::WordColumns(outputs),
        None,
    );
    let levels = 1 << bits;
    let table = (label == Label::GptqV1).then(|| (1..=levels).map(|zero| (zero % levels) as f32).collect());
    let packing = Packing::Bytes(4 * parts.zeros.shape()[1]);
    let zeros = Tensor::unpacked(&[groups, outputs], stored(&parts.zeros)?, bits as u32, packing, table);
    if layer.checks_values {
        check_version(&zeros, bits, layer.config())?;
        if label == Label::GptqV1 {
            check_borrowing(&zeros, layer.config())?;
        }
    }
    Ok((codes, zeros.transposed()))
}

/// Checks the zero points against the stated version. Symmetric weights have every zero at the middle code, so the
/// wrong version shows as one more or one less.
fn check_version(zeros: &Tensor, bits: u64, settings: &Value) -> Result<()> {
    let middle = (1 << (bits - 1)) as f32;
    let sample = zeros.values::<f32>(0, zeros.len().min(SAMPLED_ZEROS) as usize)?;
    let is_uniform = sample.iter().all(|&zero| zero == sample[0]);
    let is_symmetric = settings["sym"] == true && !has_exceptions(settings);
    if is_uniform && (sample[0] - middle).abs() == 1.0 && settings["sym"] != false {
        bail!(
            "its zeros are those of the other version of GPTQ than its settings name; correct their checkpoint_format"
        );
    }
    if is_symmetric && sample.iter().any(|&zero| zero != middle) {
        bail!("its settings say that it is symmetric, and its zeros are not");
    }
    Ok(())
}

/// Fails if GPTQModel wrote a zero point of 0. Some of its releases subtract the 1 from a whole word of zeros, so
/// that a 0 borrows from its neighbour, and nothing identifies those releases.
fn check_borrowing(zeros: &Tensor, settings: &Value) -> Result<()> {
    let is_gptqmodel = settings["meta"]["quantizer"].to_string().to_lowercase().contains("gptqmodel");
    if !is_gptqmodel || settings["sym"] == true {
        return Ok(());
    }
    zeros.runs(0..zeros.len(), |_, run: &[f32]| {
        if run.contains(&0.0) {
            bail!(
                "it has a zero of 0, which releases of GPTQModel store in two ways that cannot be told apart"
            );
        }
        Ok(())
    })
}

fn awq(parts: &GptqTensors) -> Result<(Tensor, Tensor)> {
    let unpacked = |words: &Tensor| -> Result<Tensor> {
        let (rows, columns) = matrix(words, "words")?;
        Ok(Tensor::unpacked(&[parts.outputs, rows], stored(words)?, 4, Packing::NibbleColumns(columns), None))
    };
    Ok((unpacked(&parts.codes)?, unpacked(&parts.zeros)?))
}
