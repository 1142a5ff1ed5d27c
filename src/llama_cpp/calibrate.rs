//! Calibrates a cast on a text. It makes the importance matrix and, for a cast to a target size, measures how much
//! quantizing each band of weights costs.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::perplexity::{self, Runner};
use super::program::Program;
use super::runnable::{RunnableModel, gguf_options};
use super::text::{Chunks, EvaluationText};
use super::trial_model::TrialModel;
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::dtype::DType;
use crate::error::{About, Result, bail};
use crate::format::imatrix;
use crate::importance::ImportanceMatrix;
use crate::output::cast::{self, CastGoal, CastOptions, TypeName};
use crate::output::mix::{CostTrial, Costs, TRIAL_TYPE, bands};
use crate::output::{Destination, Plan, Scratch};

const NAME: &str = "llama-imatrix";
const MATRIX: &str = "imatrix.gguf";

const MOST_TRIALS: usize = 24;
/// A trial reads one chunk for every this many that the matrix read, and at most [`MOST_TRIAL_CHUNKS`].
const MATRIX_CHUNKS_PER_TRIAL_CHUNK: u64 = 5;
const MOST_TRIAL_CHUNKS: u64 = 8;
/// All trials together read at most this many times the chunks of the matrix. With loading, that takes under five
/// times as long. On a fast GPU loading is most of the time, so the clock can end them earlier.
const TRIAL_CHUNKS_PER_MATRIX_CHUNK: u64 = 4;
const TRIAL_TIME_PER_MATRIX_TIME: u32 = 4;

/// A calibration that is ready to run. Planning one starts no program and writes nothing.
pub struct Calibration {
    source: Arc<Checkpoint>,
    options: CastOptions,
    model: RunnableModel,
    chunks: Chunks,
    imatrix: Program,
    /// The program for the trials, which only a cast to a target size runs.
    perplexity: Option<Program>,
    /// Where to save the importance matrix, if it is to be kept.
    kept: Option<(PathBuf, Destination)>,
}

impl Calibration {
    /// Plans a calibration. It fails early on anything that would stop the cast and does not depend on the matrix.
    pub fn plan(
        source: &Arc<Checkpoint>,
        options: &CastOptions,
        text: &EvaluationText,
        kept: Option<&Path>,
        control: &Control,
    ) -> Result<Self> {
        let imatrix = Program::find(NAME)?;
        let has_size = matches!(options.goal, Some(CastGoal::Size(_)));
        let perplexity = has_size.then(|| Program::find(perplexity::NAME)).transpose()?;
        let mut options = options.clone();
        options.other_inputs.push(text.path().into());
        let uncalibrated =
            cast::plan(source, &CastOptions { scans_values: false, ..options.clone() }, control)?;
        if !uncalibrated.is_quantized() && !has_size {
            bail!(
                "{}: an importance matrix guides block types such as Q4_K, and this cast makes none",
                source.address().display()
            );
        }
        uncalibrated.check_destination()?;
        let kept = kept
            .map(|path| Ok::<_, crate::error::Error>((path.into(), uncalibrated.destination_beside(path)?)))
            .transpose()?;
        let model = RunnableModel::of(source, &options, control)?;
        let chunks = text.chunks([model.model()].into_iter());
        let calibration = Self { source: source.clone(), options, model, chunks, imatrix, perplexity, kept };
        let [models, logits] = calibration.temporary_bytes();
        Scratch::require_room(models.saturating_add(logits))?;
        Ok(calibration)
    }

    /// Returns the bytes of the temporary models, and of the logits.
    fn temporary_bytes(&self) -> [u64; 2] {
        if self.perplexity.is_none() {
            return [self.model.temporary_bytes(), 0];
        }
        // The trials' types and their fallbacks take less than this on average.
        let quantized = DType::Q6_K.bytes_for(self.model.model().parameters());
        [
            self.model.plan.bytes().saturating_add(quantized),
            self.chunks.first(trial_chunks(self.chunks.expected)).logit_bytes(),
        ]
    }

    pub fn disk_note(&self) -> String {
        let [models, logits] = self.temporary_bytes();
        super::disk_note(models, logits)
    }

    /// Returns the bytes to download. A remote model is read for the matrix and the cast, and twice more for trials.
    pub fn remote_bytes(&self) -> u64 {
        self.model.plan.remote_bytes().saturating_mul(if self.perplexity.is_some() { 4 } else { 2 })
    }

    /// Runs llama.cpp, and returns the plan of the cast.
    pub fn run(mut self, control: &Control) -> Result<Plan> {
        let scratch = Scratch::new()?;
        let matrix = scratch.path().join(MATRIX);
        let trial_runs = if self.perplexity.is_some() { TRIAL_CHUNKS_PER_MATRIX_CHUNK } else { 0 };
        control.expect(self.bytes_of(&self.chunks).saturating_mul(1 + trial_runs));
        let address = self.source.address().display().to_string();
        let matrix_time = self.make_matrix(&matrix, scratch.path(), control).about(&address)?;
        self.options.importance = Some(matrix.clone().into());
        let mut notes = Vec::new();
        if let Some((path, destination)) = self.kept.take() {
            destination.write(|output| output.append(&fs::read(&matrix)?))?;
            notes.push(format!("the importance matrix is kept as {}", path.display()));
            self.options.importance = Some(path.into());
        }
        if let Some(program) = &self.perplexity {
            let costs = self.measure_costs(program, &matrix, matrix_time, scratch.path(), control);
            self.options.costs = Some(Arc::new(costs.about(&address)?));
        }
        let mut plan = cast::plan(&self.source, &self.options, &control.quiet())?;
        plan.notes.append(&mut notes);
        Ok(plan)
    }

    /// Returns the amount of progress, in bytes, that one run on `chunks` counts for.
    fn bytes_of(&self, chunks: &Chunks) -> u64 {
        self.model.plan.bytes().saturating_mul(chunks.expected)
    }

    /// Runs llama-imatrix to write `matrix`, and returns how long it took.
    fn make_matrix(&self, matrix: &Path, scratch: &Path, control: &Control) -> Result<Duration> {
        let (chunks, bytes_of_a_run) = (&self.chunks, self.bytes_of(&self.chunks));
        let runner = Runner { program: &self.imatrix, chunks, scratch, bytes_of_a_run, control };
        self.model.with_file(scratch, control, |model| {
            let started = Instant::now();
            // The head is where a matrix matters most, and llama-imatrix leaves it out unless it is asked.
            let printed = runner.run(model, &["-o".into(), matrix.into(), "--process-output".into()])?;
            if !matrix.is_file() {
                bail!("{NAME} wrote no matrix: {}", super::program::error_summary(&printed));
            }
            Ok(started.elapsed())
        })
    }

    fn measure_costs(
        &self,
        program: &Program,
        matrix: &Path,
        matrix_time: Duration,
        scratch: &Path,
        control: &Control,
    ) -> Result<Costs> {
        let started = Instant::now();
        let recorded = ImportanceMatrix::open(matrix.as_os_str())?.file().metadata.number(imatrix::CHUNKS);
        let matrix_chunks = recorded.unwrap_or(self.chunks.expected);
        let chunks = &self.chunks.sample(trial_chunks(matrix_chunks), scratch)?;
        let most_trials =
            MOST_TRIALS.min((TRIAL_CHUNKS_PER_MATRIX_CHUNK * matrix_chunks / chunks.expected) as usize);

        let quantized_to = |dtype| {
            let goal = CastGoal::Named(TypeName { dtype, recipe: None });
            let options =
                CastOptions { is_pure: true, may_requantize: true, ..gguf_options(goal, &self.options) };
            cast::plan(&self.source, &options, &control.quiet())
        };
        let bands = bands(&quantized_to(TRIAL_TYPE)?);
        let mut model = TrialModel::write(&self.model.plan, &bands, scratch, control)?;

        let runner = Runner { program, chunks, scratch, bytes_of_a_run: self.bytes_of(chunks), control };
        runner.save_reference(&model.path())?;
        let run = |range: Range<usize>, dtype| {
            let weights = model.prepare(range.clone(), dtype, &quantized_to(dtype)?)?;
            model.exchange(range.clone())?;
            let found = runner.compare(&model.path())?;
            model.exchange(range)?;
            Ok(CostTrial { weights, divergence: found.kl })
        };
        let has_time = || started.elapsed() < matrix_time * TRIAL_TIME_PER_MATRIX_TIME;
        Costs::measure(&bands, run, |trials| trials + 2 <= most_trials && has_time())
    }
}

/// Returns how many chunks each trial reads.
fn trial_chunks(matrix_chunks: u64) -> u64 {
    (matrix_chunks / MATRIX_CHUNKS_PER_TRIAL_CHUNK).clamp(1, MOST_TRIAL_CHUNKS)
}
