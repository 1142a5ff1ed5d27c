//! The pane beside a group of the list: its totals, and its parts as the Model screen shows those of the whole.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::list::TensorList;
use crate::anatomy::{self, Part, Size};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human;
use crate::engine::Query;
use crate::error::Result;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::Pane;
use crate::tui::widgets::bars::{self, Shares};
use crate::tui::widgets::parts::{self, PartsView};

/// The most types whose bytes are listed.
const MOST_TYPES: usize = 4;

struct GroupQuery {
    checkpoint: Arc<Checkpoint>,
    entries: Vec<usize>,
    /// The length of the prefix that their names share, including its separator.
    shared: usize,
}

struct GroupBreakdown {
    parts: Vec<Part>,
    by_type: Shares,
    share_of_model: String,
}

impl Hash for GroupQuery {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // A digest, since there may be a hundred thousand entries.
        let digest =
            std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), &self.entries);
        (&self.checkpoint, self.shared, self.entries.len(), digest).hash(state);
    }
}

impl Query for GroupQuery {
    type Answer = GroupBreakdown;
    const IS_KEPT: bool = false;

    fn answer(&self, _: &Control) -> Result<GroupBreakdown> {
        let parts = anatomy::parts_of_group(&self.checkpoint, &self.entries, self.shared);
        Ok(GroupBreakdown {
            by_type: bars::shares_by_type(self.entries.iter().map(|&entry| &self.checkpoint.entries[entry])),
            share_of_model: human::percent(Size::of(&parts).bytes, self.checkpoint.tensor_bytes()),
            parts,
        })
    }
}

impl TensorList {
    /// Draws the group's totals and parts. This replaces the inspector while the cursor is on a group.
    pub fn draw_parts(&self, canvas: &mut Canvas, area: Rect) {
        let name = self.current_name();
        let mut area = canvas.pane(area, Pane::Detail, name.unwrap_or(""), &[]);
        let Some(name) = name else { return };
        let entries = self.under_cursor();
        let query = GroupQuery {
            checkpoint: self.checkpoint.clone(),
            entries: entries.into(),
            shared: name.len() + 1,
        };
        let Some(group) = canvas.answer(area, query) else { return };
        let size = Size::of(&group.parts);
        let figures = [
            ("tensors", human::grouped(entries.len() as u64)),
            ("parameters", human::magnitude(size.parameters)),
            ("size", human::bytes(size.bytes)),
            ("of the model", group.share_of_model.clone()),
        ];
        area =
            canvas.figures(area, figures.map(|(label, value)| (label, Span::styled(value, theme::STRONG))));
        let tree = PartsView::default();
        if area.height < 16 {
            return tree.draw(canvas, area, &group.parts, false);
        }
        area.cut_top(1);
        // The legend and the types, each after a blank row.
        let room = area.height - (4 + group.by_type.len().min(MOST_TYPES) as u16);
        tree.draw(canvas, Rect { height: room, ..area }, &group.parts, false);
        area.cut_top(tree.height(&group.parts, room) + 1);
        canvas.line(area.cut_top(2), parts::legend(&group.parts, area.width));
        bars::breakdown(canvas, area, "bytes by type", &group.by_type, |_| theme::GREY);
    }
}
