//! Runs `llama-perplexity`. One run saves the logits of a reference, and each further run compares a model with them.

use std::ffi::OsString;
use std::path::Path;

use super::program::{Program, error_summary};
use super::text::{Chunks, chunks_done};
use crate::analysis::behaviour::Behaviour;
use crate::compute::control::Control;
use crate::error::{Result, bail};

pub(super) const NAME: &str = "llama-perplexity";
/// The label of the last line of a result.
const SAME_TOP: &str = "Same top p";
const LOGITS: &str = "reference.logits";

/// A program at work on some chunks of a text.
pub(super) struct Runner<'a> {
    pub program: &'a Program,
    pub chunks: &'a Chunks,
    pub scratch: &'a Path,
    /// The progress that one whole run stands for.
    pub bytes_of_a_run: u64,
    pub control: &'a Control,
}

impl Runner<'_> {
    /// Runs `model` with the arguments `more`, and returns what the program printed.
    pub fn run(&self, model: &Path, more: &[OsString]) -> Result<String> {
        let arguments = [&self.chunks.arguments(model), more].concat();
        let mut reported = 0;
        let printed = self.program.run(&arguments, self.scratch, self.control, |results| {
            let done =
                self.bytes_of_a_run / self.chunks.expected * chunks_done(results).min(self.chunks.expected);
            self.control.advance(done.saturating_sub(reported));
            reported = done.max(reported);
        });
        self.control.advance(self.bytes_of_a_run - reported);
        printed
    }

    pub fn save_reference(&self, model: &Path) -> Result<()> {
        /// The file has a signature and the context's length before the text is tokenized.
        const HEADER_BYTES: u64 = 12;
        self.run(model, &self.with_logits())?;
        if self.scratch.join(LOGITS).metadata().is_ok_and(|file| file.len() == HEADER_BYTES) {
            bail!("the text is too short: llama.cpp needs at least two chunks");
        }
        Ok(())
    }

    /// Compares `model` with the saved reference logits.
    pub fn compare(&self, model: &Path) -> Result<Behaviour> {
        let arguments = [&self.with_logits()[..], &["--kl-divergence".into()]].concat();
        let mut printed = self.run(model, &arguments)?;
        // llama.cpp prints from a thread that it does not wait for, so on a busy machine its last lines can be lost.
        if parse_figure(&printed, SAME_TOP).is_none() {
            printed = self.run(model, &arguments)?;
        }
        behaviour(&printed, self.chunks.scored_tokens())
    }

    fn with_logits(&self) -> [OsString; 2] {
        ["--kl-divergence-base".into(), self.scratch.join(LOGITS).into()]
    }
}

fn behaviour(printed: &str, tokens_per_chunk: u64) -> Result<Behaviour> {
    let chunks = chunks_done(printed);
    let lines =
        ["Mean KLD", SAME_TOP, "Mean PPL(base)", "Mean PPL(Q)"].map(|label| parse_figure(printed, label));
    let (
        [Some((kl, kl_uncertainty)), Some((same_top, _)), Some((perplexity_a, _)), Some((perplexity_b, _))],
        1..,
    ) = (lines, chunks)
    else {
        bail!("the output of {NAME} has no result that can be read here: {}", error_summary(printed));
    };
    if ![kl, kl_uncertainty, same_top, perplexity_a, perplexity_b].iter().all(|figure| figure.is_finite()) {
        bail!("{NAME} gives NaN or infinity, so it or the reference computes no usable probabilities");
    }
    Ok(Behaviour {
        // The reference is stored in 16 bits, which can leave an equal model a little below zero.
        kl: kl.max(0.0),
        kl_uncertainty,
        same_top: same_top / 100.0,
        perplexity_a,
        perplexity_b,
        tokens: chunks.saturating_mul(tokens_per_chunk),
    })
}

/// Returns the two numbers of a line such as `Mean    KLD:   0.001431 ±   0.000052`.
fn parse_figure(printed: &str, label: &str) -> Option<(f64, f64)> {
    let has_label = |(start, _): &(&str, &str)| start.split_whitespace().eq(label.split_whitespace());
    let (_, numbers) = printed.lines().filter_map(|line| line.split_once(':')).find(has_label)?;
    let (value, uncertainty) = numbers.split_once('±')?;
    Some((value.trim().parse().ok()?, uncertainty.trim_end_matches(['%', ' ', '\r']).trim().parse().ok()?))
}
