//! How differently two models predict a text, as llama.cpp measures it.

use serde::Serialize;

use crate::display::human::significant;

/// The predictions of a model B, compared with those of a reference A.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Behaviour {
    /// The mean KL divergence of B's probabilities from A's, in nats for each token.
    pub kl: f64,
    /// The standard error of that mean.
    pub kl_uncertainty: f64,
    /// The share of tokens at which both put the same token first.
    pub same_top: f64,
    pub perplexity_a: f64,
    pub perplexity_b: f64,
    /// How many predictions were compared.
    pub tokens: u64,
}

impl Behaviour {
    /// Returns the divergence with its uncertainty, such as `0.0312 ± 0.0021`.
    pub fn divergence(&self) -> String {
        format!("{} ± {}", significant(self.kl, 3), significant(self.kl_uncertainty, 2))
    }

    pub fn same_top_percent(&self) -> String {
        format!("{:.1} %", 100.0 * self.same_top)
    }

    /// Returns the figures as clauses of a verdict.
    pub fn clauses(&self) -> [String; 3] {
        let [a, b] = [self.perplexity_a, self.perplexity_b].map(|perplexity| significant(perplexity, 4));
        [
            format!("KL divergence {}", self.divergence()),
            format!("same top token {}", self.same_top_percent()),
            format!("perplexity {a} → {b}"),
        ]
    }
}
