//! Measures how closely models predict a text as a reference does.

use std::ffi::OsString;
use std::sync::Arc;

use super::perplexity::{self, Runner};
use super::program::Program;
use super::runnable::RunnableModel;
use super::text::{Chunks, EvaluationText};
use crate::analysis::behaviour::Behaviour;
use crate::analysis::compare::Comparison;
use crate::analysis::series::Series;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::key;
use crate::compute::control::Control;
use crate::display::human;
use crate::error::{About, Error, Result, bail};
use crate::format::quotable;
use crate::output::Scratch;
use crate::output::cast::CastOptions;

/// A measurement that is ready to run. Planning one starts no program and writes nothing.
pub struct Measurement {
    program: Program,
    chunks: Chunks,
    reference: RunnableModel,
    /// Each model, or why it cannot be measured.
    candidates: Vec<Result<RunnableModel>>,
    /// The candidates' addresses, if they are the steps of a series.
    steps: Vec<OsString>,
}

impl Measurement {
    /// Fails if the reference cannot be run, or none of the `candidates`.
    fn plan(
        reference: &Arc<Checkpoint>,
        candidates: impl IntoIterator<Item = Result<Arc<Checkpoint>>>,
        text: &EvaluationText,
        control: &Control,
    ) -> Result<Self> {
        let program = Program::find(perplexity::NAME)?;
        let reference = exact_runnable(reference, control)?;
        let runnable = |model: Result<Arc<Checkpoint>>| {
            let candidate = exact_runnable(&model?, control)?;
            let model = candidate.model();
            require_same_tokens(reference.model(), model).about(model.address().display())?;
            Ok(candidate)
        };
        let candidates: Vec<Result<RunnableModel>> = candidates.into_iter().map(runnable).collect();
        if let Some(Err(cause)) = candidates.first().filter(|_| candidates.iter().all(Result::is_err)) {
            return Err(cause.clone());
        }
        let chunks = text
            .chunks([&reference].into_iter().chain(candidates.iter().flatten()).map(RunnableModel::model));
        let measurement = Self { program, chunks, reference, candidates, steps: Vec::new() };
        Scratch::require_room(
            measurement.largest_temporary().saturating_add(measurement.chunks.logit_bytes()),
        )?;
        Ok(measurement)
    }

    /// Plans to measure side B of `comparison` against side A.
    pub fn of_comparison(comparison: &Comparison, text: &EvaluationText, control: &Control) -> Result<Self> {
        let [a, b] = &comparison.sides;
        Self::plan(a, [Ok(b.clone())], text, control)
    }

    /// Plans to measure each step of `series` against its reference.
    pub fn of_series(series: &Series, text: &EvaluationText, control: &Control) -> Result<Self> {
        let Some(reference) = &series.inputs.reference else {
            bail!("quality is measured against a reference model, and this series has none");
        };
        let mut steps = series.addresses();
        steps.retain(|address| !series.is_reference(address));
        let planned = Self::plan(
            reference,
            steps.iter().map(|address| series.open_as_measured(address)),
            text,
            control,
        )?;
        Ok(Self { steps, ..planned })
    }

    fn models(&self) -> impl Iterator<Item = &RunnableModel> {
        [&self.reference].into_iter().chain(self.candidates.iter().flatten())
    }

    /// Returns the size of the largest temporary model. Only one exists at a time.
    fn largest_temporary(&self) -> u64 {
        self.models().map(RunnableModel::temporary_bytes).max().unwrap_or(0)
    }

    pub fn disk_note(&self) -> String {
        super::disk_note(self.largest_temporary(), self.chunks.logit_bytes())
    }

    /// Says what will be run, such as `4 runs of llama-perplexity on about 22 chunks`.
    pub fn describe(&self) -> String {
        let runs = human::counted(self.models().count(), "run");
        format!("{runs} of {} on about {}", perplexity::NAME, human::counted(self.chunks.expected, "chunk"))
    }

    /// Returns why each of the candidates that will be left out cannot be measured.
    pub fn obstacles(&self) -> impl Iterator<Item = &Error> {
        self.candidates.iter().filter_map(|candidate| candidate.as_ref().err())
    }

    pub fn remote_bytes(&self) -> u64 {
        self.models().map(|model| model.plan.remote_bytes()).fold(0, u64::saturating_add)
    }

    /// Runs the reference once, and then calls `take` with the index and the result of each candidate.
    fn run(&self, control: &Control, mut take: impl FnMut(usize, Result<Behaviour>)) -> Result<()> {
        let scratch = Scratch::new()?;
        let bytes_of_a_run = self.reference.plan.bytes().saturating_mul(self.chunks.expected);
        control.expect(bytes_of_a_run.saturating_mul(self.models().count() as u64));
        let scratch = scratch.path();
        let runner =
            Runner { program: &self.program, chunks: &self.chunks, scratch, bytes_of_a_run, control };
        let name = |model: &RunnableModel| model.model().address().display().to_string();
        let reference = &self.reference;
        reference.with_file(scratch, control, |path| runner.save_reference(path).about(name(reference)))?;
        for (place, candidate) in self.candidates.iter().enumerate() {
            let result = match candidate {
                Ok(model) => {
                    model.with_file(scratch, control, |path| runner.compare(path).about(name(model)))
                }
                Err(cause) => Err(cause.clone()),
            };
            control.check()?;
            take(place, result);
        }
        Ok(())
    }

    /// Runs what was planned for `comparison`, and gives it the result.
    pub fn fill_comparison(&self, comparison: &Comparison, control: &Control) -> Result<()> {
        let mut found = Err(Error::Cancelled);
        self.run(control, |_, result| found = result)?;
        found.map(|measured| comparison.set_behaviour(measured))
    }

    /// Runs what was planned for `series`, and records each result as it arrives. A failed step does not affect the
    /// others.
    pub fn fill_series(&self, series: &Series, control: &Control) -> Result<()> {
        self.run(control, |place, result| series.set_behaviour(&self.steps[place], result))
    }
}

/// Returns `model` as llama.cpp runs it, if that computes what the model does.
fn exact_runnable(model: &Arc<Checkpoint>, control: &Control) -> Result<RunnableModel> {
    RunnableModel::of(model, &CastOptions::default(), control).map_err(|error| match error {
        // The advice is for a cast, and would give the figures of another model here.
        Error::Refused { cause, .. } => Error::Failed(format!("{cause}; so llama.cpp cannot measure it")),
        other => other,
    })
}

/// Fails unless both models have the same vocabulary. llama-perplexity feeds the reference's token ids to any model,
/// and would report meaningless figures.
fn require_same_tokens(reference: &Checkpoint, candidate: &Checkpoint) -> Result<()> {
    const CAUSE: &str =
        "its vocabulary differs from the reference's, so their predictions cannot be compared";
    let [Some(a), Some(b)] = [reference, candidate].map(|model| model.metadata.array(key::TOKENS)) else {
        return Ok(());
    };
    if a.len() != b.len() {
        let [theirs, own] = [a, b].map(|tokens| human::grouped(tokens.len() as u64));
        bail!("{CAUSE}: it has {own} tokens, not {theirs}");
    }
    if let Some(id) = a.texts().zip(b.texts()).position(|(a, b)| a != b) {
        let [theirs, own] = [a, b].map(|tokens| tokens.text(id).unwrap_or_default());
        bail!("{CAUSE}: token {id} is `{}`, not `{}`", quotable(&own), quotable(&theirs));
    }
    Ok(())
}
