//! A scale for colours and bars that turns logarithmic when amounts are far apart.

/// How far a scale reaches to each side of its middle, at least. Rounding noise would otherwise fill all of it.
const LEAST_REACH: f64 = 0.01;

/// Places amounts between the least and the greatest of them, from 0 to 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Scale {
    pub low: f64,
    pub high: f64,
}

impl Scale {
    /// Returns the scale that spans the finite, positive amounts, or `None` if there are none.
    pub fn of(amounts: impl Iterator<Item = f64>) -> Option<Self> {
        let usable = amounts.filter(|amount| amount.is_finite() && *amount > 0.0);
        let Self { low, high } = usable
            .map(|amount| Self { low: amount, high: amount })
            .reduce(|a, b| Self { low: a.low.min(b.low), high: a.high.max(b.high) })?;
        let middle = low.midpoint(high);
        Some(Self {
            low: low.min(middle * (1.0 - LEAST_REACH)),
            high: high.max(middle * (1.0 + LEAST_REACH)),
        })
    }

    /// Returns a scale that ignores outliers, which would leave all other amounts one colour. It covers the middle 90 %
    /// of the amounts, and extends to each side by at most the ratio that those span.
    pub fn of_bulk(amounts: impl Iterator<Item = f64>) -> Option<Self> {
        let mut usable: Vec<f64> = amounts.filter(|amount| amount.is_finite() && *amount > 0.0).collect();
        usable.sort_by(f64::total_cmp);
        let (least, greatest) = (*usable.first()?, *usable.last()?);
        let tail = usable.len() / 20;
        let (low, high) = (usable[tail], usable[usable.len() - 1 - tail]);
        let span = (high / low).max(1.0 + LEAST_REACH);
        Self::of([least.max(low / span), greatest.min(high * span)].into_iter())
    }

    /// Limits `high` to `ratio` times `low`. Otherwise a run that diverges would leave every other step at the bottom.
    pub fn spanning_at_most(self, ratio: f64) -> Self {
        Self { high: self.high.min(self.low * ratio), ..self }
    }

    /// Makes a linear scale start at zero, so that bars are proportional to their amounts. A log scale is unchanged.
    pub fn starting_at_zero(self) -> Self {
        if self.is_logarithmic() { self } else { Self { low: 0.0, ..self } }
    }

    pub fn is_logarithmic(self) -> bool {
        self.low > 0.0 && self.high > self.low * 10.0
    }

    /// Returns the length of a bar. On a log scale there is no zero, so the least amount gets a short one.
    pub fn bar_share(self, amount: f64) -> f64 {
        if self.is_logarithmic() { 0.1 + 0.9 * self.share(amount) } else { amount / self.high }
    }

    pub fn share(self, amount: f64) -> f64 {
        let share = if self.is_logarithmic() {
            (amount / self.low).ln() / (self.high / self.low).ln()
        } else if self.low < self.high {
            (amount - self.low) / (self.high - self.low)
        } else {
            0.5
        };
        share.clamp(0.0, 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::Scale;

    #[test]
    fn one_outlier_does_not_flatten_the_bulk() {
        let amounts = (0..100).map(|step| 1.0 + f64::from(step) / 100.0).chain([1e-9]);
        let scale = Scale::of_bulk(amounts).unwrap();
        assert_eq!(scale.share(1e-9), 0.0);
        assert!(scale.share(1.9) - scale.share(1.1) > 0.5);
    }

    #[test]
    fn bars_of_near_amounts_are_nearly_as_long() {
        let scale = Scale::of([0.115, 0.117].into_iter()).unwrap().starting_at_zero();
        assert!((scale.bar_share(0.115) / scale.bar_share(0.117) - 0.115 / 0.117).abs() < 1e-12);
    }
}
