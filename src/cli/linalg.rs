//! `matvec` and `spectrum`.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nalgebra::DMatrix;
use serde::Serialize;

use super::console;
use super::flags::{Paths, Style};
use super::table::PrintedTable;
use crate::analysis::compare::{Comparison, Criteria, same_shape};
use crate::analysis::products::times;
use crate::analysis::spectrum::{self, MOST_VALUES, Matrix, Spectrum};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human::{self, significant};
use crate::dtype::DType;
use crate::engine::signals;
use crate::error::{About, Result, bail, failure};
use crate::format::Format;
use crate::output::array::{ArrayLayout, ArrayOutput};
use crate::output::export::{self, ExportFormat};
use crate::output::{Destination, json};
use crate::request::reading::Reading;
use crate::shape;
use crate::tensor::{Slice, Tensor};

/// Numbers in the input, and in the result, which are both held in memory.
const MOST_NUMBERS: u64 = 1 << 30;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tenzr-tui matvec model.gguf -t blk.0.attn_q.weight --input x.txt -o y.npy"
)]
pub struct MatvecRequest {
    #[command(flatten)]
    model: Paths,
    /// The name of the matrix
    #[arg(short, long, value_name = "NAME")]
    tensor: Option<String>,
    /// A slice of the tensor, such as 3 for one expert
    #[arg(long, allow_hyphen_values = true)]
    slice: Option<Slice>,
    /// The input as text or npy: one vector, or one vector in each row
    #[arg(long, value_name = "X", value_hint = clap::ValueHint::FilePath)]
    input: OsString,
    /// A .txt, .csv, .tsv or .npy file [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,
}

pub fn matvec(request: &MatvecRequest, reading: &Reading) -> Result<()> {
    // `--shape` and `--dtype` describe the input here.
    let model = request.model.open(&Reading { shape: None, dtype: None, ..reading.clone() })?;
    let input = reading.open_other(&request.input)?;
    console::say_problems(&input.problems);
    let index = model.select_one(request.tensor.as_slice())?;
    let subject = model.describe(index);
    let weights = request.slice.clone().unwrap_or_default().apply(&model.tensor(index)?).about(&subject)?;
    let vectors = input.tensor(input.select_one(&[])?)?;
    let batch = batch_size(&weights, &vectors).about(&subject)?;
    let (rows, columns) = shape::as_table(weights.shape());
    // One line of text is a vector, but an array of one row is a batch.
    let is_single = batch == 1 && (vectors.shape() != [1, columns] || input.format == Format::Text);
    let layout = layout_for(request.output.as_deref(), is_single)?;
    let destination = match &request.output {
        Some(path) => Some(Destination::new(path, request.force, &[&model, &input])?),
        None => None,
    };

    let vectors =
        DMatrix::from_vec(columns as usize, batch as usize, vectors.values(0, vectors.len() as usize)?);
    let products = console::with_progress(|control| {
        control.expect(weights.bytes());
        times(&weights, &vectors, control).about(&subject)
    });
    model.verify()?;
    input.verify()?;
    let shape: &[u64] = if is_single { &[rows] } else { &[batch, rows] };
    let array = ArrayOutput::new(Tensor::of_values(shape, products?.transpose().as_slice()), layout, None)?;
    let control = Control::default();
    let Some(destination) = destination else { return export::print(&array, &control) };
    signals::on_termination(|| ())?;
    destination.write(|output| array.write(&control, &mut |bytes| output.append(bytes)))
}

/// Returns the number of input vectors. Fails if their length does not match the matrix.
fn batch_size(weights: &Tensor, vectors: &Tensor) -> Result<u64> {
    let (rows, columns) = shape::as_table(weights.shape());
    let fits = vectors.len() == columns || vectors.shape().last() == Some(&columns);
    if weights.is_empty() || vectors.is_empty() || !fits {
        let matrix = human::shape(weights.shape());
        let given = human::shape(vectors.shape());
        bail!("a matrix of {matrix} takes rows of {columns} values, and the input is {given}");
    }
    if weights.dtype() == DType::C64 || vectors.dtype() == DType::C64 {
        bail!("only real values can be multiplied here, and these are complex");
    }
    let batch = vectors.len() / columns;
    if batch.saturating_mul(rows.max(columns)) > MOST_NUMBERS {
        bail!("the batch is past the limit of {} numbers", human::grouped(MOST_NUMBERS));
    }
    Ok(batch)
}

fn layout_for(output: Option<&Path>, is_single: bool) -> Result<ArrayLayout> {
    if let Some(path) = output {
        export::refuse_foreign_name(path)?;
    }
    match output.and_then(ExportFormat::of_path) {
        None | Some(ExportFormat::Flat) if is_single => Ok(ArrayLayout::Flat),
        None | Some(ExportFormat::Flat) => Ok(ArrayLayout::Separated(b' ')),
        Some(format) => format.layout(0, 0).ok_or_else(|| failure!("matvec writes text or npy")),
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tenzr-tui spectrum tuned/ --minus base/ -t '*.0.self_attn.q_proj.weight'"
)]
pub struct SpectrumRequest {
    #[command(flatten)]
    model: Paths,
    /// A name, a word in names or a glob; may be repeated
    #[arg(short, long = "tensor", value_name = "PATTERN")]
    tensors: Vec<String>,
    /// Subtract the matching tensor of this model first
    #[arg(long, value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    minus: Option<OsString>,
    /// How many singular values to compute
    #[arg(long, value_name = "K", default_value_t = 8)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=MOST_VALUES as u64))]
    top: u64,
    #[command(flatten)]
    style: Style,
}

#[derive(Serialize)]
struct SpectrumRow {
    name: String,
    #[serde(flatten)]
    spectrum: Spectrum,
    /// The smallest rank that keeps 90 % of the energy. It is only given for a difference, and only if it is among the
    /// ranks that were computed.
    #[serde(skip_serializing_if = "Option::is_none")]
    rank_for_90: Option<usize>,
}

pub fn spectrum(request: &SpectrumRequest, reading: &Reading, out: &mut impl Write) -> Result<()> {
    let checkpoint = request.model.open(reading)?;
    let matrices = matrices(&checkpoint, request, reading)?;
    let rows = console::with_progress(|control| {
        control.expect(matrices.len() as u64);
        let row = |(name, tensor): &(String, Tensor)| {
            let spectrum = spectrum::spectrum(tensor, request.top as usize, &control.quiet());
            control.advance(1);
            tensor.verify()?;
            let spectrum = spectrum.about(name).about(&checkpoint.title)?;
            let change = if request.minus.is_some() { Matrix::of(tensor, control)? } else { None };
            let energy = change.map(|matrix| matrix.energy_by_rank(control)).transpose()?;
            Ok(SpectrumRow {
                name: name.clone(),
                spectrum,
                rank_for_90: energy.and_then(|energy| energy.rank_for(0.9)),
            })
        };
        matrices.iter().map(row).collect::<Result<Vec<_>>>()
    })?;
    if request.style.json {
        return json::write(out, &serde_json::json!({ "tensors": rows }));
    }
    let mut table =
        PrintedTable::new(&["name", ">rank for 90 %", ">stable rank", "accuracy", "singular values"]);
    for SpectrumRow { name, spectrum, rank_for_90 } in rows {
        let rank = rank_for_90.map(|rank| rank.to_string()).unwrap_or_default();
        let values = human::joined(spectrum.singular_values.iter().map(|&value| significant(value, 5)), "  ");
        table.add([name, rank, significant(spectrum.stable_rank, 4), spectrum.accuracy(), values]);
    }
    Ok(table.print(out)?)
}

fn matrices(
    checkpoint: &Arc<Checkpoint>,
    request: &SpectrumRequest,
    reading: &Reading,
) -> Result<Vec<(String, Tensor)>> {
    let chosen = if request.tensors.is_empty() {
        vec![checkpoint.select_one(&[])?]
    } else {
        checkpoint.select(&request.tensors)?
    };
    let Some(other) = &request.minus else {
        let named =
            |index: usize| Ok((checkpoint.entries[index].name.to_string(), checkpoint.tensor(index)?));
        return chosen.into_iter().map(named).collect();
    };
    let sides = [checkpoint.clone(), reading.open_other(other)?.into()];
    console::say_problems(&sides[1].problems);
    let comparison =
        Comparison::new(sides, &Criteria { patterns: request.tensors.clone(), ..Criteria::default() })?;
    let difference = |pair| match [0, 1].map(|side| comparison.tensor(pair, side)) {
        [Some(Ok(a)), Some(Ok(b))] if same_shape(&a, &b) => Ok((pair.name().into(), a.minus(&b))),
        [Some(Err(cause)), _] | [_, Some(Err(cause))] => Err(cause),
        _ => bail!("{}: {}: the two models have no such tensor of one shape", other.display(), pair.name()),
    };
    comparison.pairs.iter().map(difference).collect()
}
