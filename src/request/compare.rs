//! The arguments of a comparison.

use std::ffi::OsString;
use std::sync::Arc;

use crate::analysis::compare::Criteria;
use crate::analysis::difference::Tolerance;
use crate::checkpoint::edit::Rename;
use crate::error::{Result, bail};
use crate::importance::ImportanceMatrix;

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Comparing {
    /// A tensor's name on either side, or terms as in the explorer's filter; may be repeated
    #[arg(short = 't', long = "tensor", value_name = "PATTERN")]
    patterns: Vec<String>,
    /// Pair names that differ by this rule; may be repeated
    #[arg(long = "rename", value_name = "REGEX=REPLACEMENT")]
    renames: Vec<Rename>,
    /// Values are close when |a - b| <= atol + rtol * |a|
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = not_negative)]
    atol: f64,
    /// The relative part of that tolerance
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = not_negative)]
    rtol: f64,
    /// Accept tensors that are found by their values, under other names or in other layouts
    #[arg(long)]
    by_values: bool,
    /// Accept differences that storing one side in the other's type explains
    #[arg(long)]
    rounding: bool,
    /// Leave settings and the tokenizer out of the verdict
    #[arg(long)]
    tensors_only: bool,
    /// Also weigh errors by this importance matrix, and sort by that
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    imatrix: Option<OsString>,
}

impl Comparing {
    /// Returns the criteria for the comparison. This opens the importance matrix.
    pub fn criteria(&self) -> Result<Criteria> {
        let importance = self.imatrix.as_deref().map(ImportanceMatrix::open).transpose()?;
        Ok(Criteria { importance: importance.map(Arc::new), ..self.unweighted() })
    }

    /// Returns the criteria without the importance matrix, which pairing does not need.
    pub fn unweighted(&self) -> Criteria {
        Criteria {
            patterns: self.patterns.clone(),
            renames: self.renames.clone(),
            tolerance: Tolerance { atol: self.atol, rtol: self.rtol },
            accepts_moved: self.by_values,
            accepts_rounding: self.rounding,
            ignores_settings: self.tensors_only,
            ..Criteria::default()
        }
    }
}

/// Returns the command-line flags that reproduce `criteria`.
pub fn flags_of(criteria: &Criteria) -> Vec<String> {
    let mut flags: Vec<String> =
        criteria.patterns.iter().map(|pattern| format!("--tensor={pattern}")).collect();
    flags.extend(criteria.renames.iter().map(|rule| format!("--rename={rule}")));
    for (flag, value) in [("--atol", criteria.tolerance.atol), ("--rtol", criteria.tolerance.rtol)] {
        if value > 0.0 {
            flags.push(format!("{flag}={value:e}"));
        }
    }
    let switches = [
        ("--by-values", criteria.accepts_moved),
        ("--rounding", criteria.accepts_rounding),
        ("--tensors-only", criteria.ignores_settings),
    ];
    flags.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.into()));
    flags.extend(criteria.adapter_scale.map(|scale| format!("--lora-scale={scale}")));
    if let Some(matrix) = &criteria.importance {
        flags.push(format!("--imatrix={}", matrix.file().address().display()));
    }
    flags
}

fn not_negative(text: &str) -> Result<f64> {
    match text.trim().parse() {
        Ok(value @ 0.0..=f64::MAX) => Ok(value),
        _ => bail!("a tolerance is a number from 0 up, such as 1e-3"),
    }
}
