//! The map of how much of the change in each matrix a low rank keeps.

use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::Span;
use unicode_width::UnicodeWidthStr;

use crate::analysis::compare::Comparison;
use crate::analysis::layers::LayerMap;
use crate::analysis::rank_map::{MatrixChange, RANKS, RankMap};
use crate::display::human;
use crate::engine::{JobState, Ticket};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::cycled;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest};
use crate::tui::widgets::layer_map::{CellValue, MapView};
use crate::tui::widgets::names;

pub const USUAL_RANK: usize = 32;

pub struct Ranks {
    found: Arc<RankMap>,
    ticket: Ticket,
    pub map: MapView,
    /// The rank that the map is coloured by.
    pub rank: usize,
    /// Whether the map shows all that the job has found.
    is_final: bool,
}

fn percent(share: f64) -> String {
    format!("{:.0} %", 100.0 * share)
}

impl Ranks {
    /// Returns the view, and the job that fills it.
    pub fn new(comparison: &Arc<Comparison>) -> (Self, JobRequest) {
        let found = Arc::new(RankMap::new(comparison));
        let filled = found.clone();
        let job = Job::queued("find the rank of the change", move |control| {
            filled.run(control).map(|()| JobOutcome::Nothing)
        });
        let map = MapView::new(LayerMap::of(found.pairs().map(|pair| comparison.pairs[pair].name())));
        let ranks = Self { found, ticket: job.ticket(), map, rank: USUAL_RANK, is_final: false };
        (ranks, JobRequest::reading(job, comparison.remote_bytes()))
    }

    pub fn was_stopped(&self) -> bool {
        self.ticket.is_over() && self.ticket.state() != JobState::Done
    }

    pub fn complete(&self) -> Option<Arc<RankMap>> {
        (self.ticket.state() == JobState::Done).then(|| self.found.clone())
    }

    pub fn current_pair(&self) -> Option<usize> {
        Some(self.found.pair_of(self.map.current()?.0))
    }

    pub fn next_rank(&mut self) {
        self.rank = cycled(&RANKS, self.rank, 1);
        self.is_final = false;
    }

    /// Updates the map with the results so far.
    pub fn refresh(&mut self) {
        if std::mem::replace(&mut self.is_final, self.ticket.is_over()) {
            return;
        }
        self.map.fill(|matrix| match self.found.change(matrix) {
            None => CellValue::Pending,
            Some(MatrixChange::None) => CellValue::Amount(0.0),
            Some(MatrixChange::Found { energy, .. }) => CellValue::Amount(energy.at(self.rank)),
            Some(MatrixChange::Unreadable(_)) => CellValue::Alarm,
        });
    }

    pub fn draw(&self, comparison: &Comparison, canvas: &mut Canvas, mut area: Rect) {
        if self.found.pairs().next().is_none() {
            return canvas.note(area, "No two matrices of one shape are paired.", theme::DIM);
        }
        let room = Rect { height: area.height.saturating_sub(4), ..area };
        self.map.draw(canvas, room);
        area.cut_top(self.map.rows_needed(room).min(room.height) + 1);
        canvas.line(area.cut_top(1), self.map.legend(canvas, percent));
        let overall = if self.complete().is_some() { "All matrices" } else { "All so far" };
        canvas.line(area.cut_top(1), self.by_rank(overall, area.width, |rank| self.found.overall(rank)));
        let Some((matrix, ..)) = self.map.current() else { return };
        let name = comparison.pairs[self.found.pair_of(matrix)].name();
        let line = match self.found.change(matrix) {
            Some(MatrixChange::Found { energy, .. }) => {
                self.by_rank(name, area.width, |rank| Some(energy.at(rank)))
            }
            Some(MatrixChange::None) => vec![Span::styled(name, theme::STRONG), "  unchanged".into()],
            Some(MatrixChange::Unreadable(cause)) => {
                vec![Span::styled(human::printable(&format!("{name}: {cause}")).into_owned(), theme::BAD)]
            }
            None => vec![Span::styled(name, theme::STRONG)],
        };
        canvas.line(area, line);
    }

    /// Returns a line such as `NAME  rank 4: 12 %  8: 19 %`, with the rank of the map marked.
    fn by_rank(&self, name: &str, width: u16, kept: impl Fn(usize) -> Option<f64>) -> Vec<Span<'static>> {
        let mut spans = Vec::new();
        for rank in RANKS {
            let Some(share) = kept(rank) else { continue };
            let label = if spans.is_empty() { "  rank " } else { "  " };
            spans.push(Span::styled(format!("{label}{rank}:"), theme::DIM));
            spans.push(Span::styled(
                format!("{:>5}", percent(share)),
                if rank == self.rank { theme::KEY } else { theme::PLAIN },
            ));
        }
        let room =
            usize::from(width).saturating_sub(spans.iter().map(|span| span.content.width()).sum()).min(48);
        spans.insert(0, Span::styled(format!("{:room$}", names::fitted(name, room)), theme::STRONG));
        spans
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        self.ticket.cancel();
    }
}
