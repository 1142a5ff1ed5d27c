//! The figures of a pair as text, for every table and screen that shows them.

use super::Judgement;
use crate::display::human::{self, significant};

/// Stands for a figure that cannot be had.
const NONE: &str = "–";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ErrorFigures {
    pub relative: String,
    /// The weighted error, which is empty without an importance matrix.
    pub weighted: String,
    pub largest: String,
    pub rmse: String,
    pub cosine: String,
    pub differing: String,
}

impl Judgement {
    /// Formats the error figures. All are empty if no values were compared.
    pub fn figures(&self) -> ErrorFigures {
        let Some(found) = self.difference else { return ErrorFigures::default() };
        let short = |value: f64| if found.has_figures() { significant(value, 3) } else { NONE.into() };
        let has_cosine = found.has_figures() && !found.cosine().is_nan();
        ErrorFigures {
            relative: if found.non_finite > 0 { "NaN or Inf".into() } else { short(found.rel_l2()) },
            weighted: self.weighted.map(|weighted| short(weighted.rel_l2())).unwrap_or_default(),
            largest: short(found.max_abs),
            rmse: short(found.rmse()),
            cosine: if has_cosine { format!("{:.6}", found.cosine()) } else { NONE.into() },
            differing: human::percent(found.differing, found.elements),
        }
    }
}
