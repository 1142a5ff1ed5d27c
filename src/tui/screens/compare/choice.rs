//! The Compare screen before there is a comparison: the other open models, to choose from.

use ratatui::layout::Rect;
use ratatui::text::Span;

use crate::analysis::compare::Criteria;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Pane};
use crate::tui::events::effect::{JobRequest, JumpTarget};
use crate::tui::screens::screen::UpdateContext;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{Column, Table, fitted};
use crate::tui::workspace::Workspace;
use crate::tui::workspace::comparing;

#[derive(Default)]
pub struct ModelChooser {
    count: usize,
    cursor: Cursor,
}

impl ModelChooser {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn sync(&mut self, workspace: &Workspace) {
        self.count = workspace.others().count();
        self.cursor.at = self.cursor.at.min(self.count.saturating_sub(1));
    }

    pub fn act(&mut self, action: Action, context: &mut UpdateContext) {
        if action != Action::Enter {
            return self.cursor.apply(action, context.pane_size.rows, self.count);
        }
        let workspace = &mut *context.workspace;
        let Some(other) = workspace.others().nth(self.cursor.at).cloned() else { return };
        let sides = [workspace.model().checkpoint.clone(), other];
        let criteria = Criteria { importance: workspace.importance.clone(), ..Criteria::default() };
        let job = comparing::pairing(sides, criteria, JumpTarget::Top);
        workspace.pairing = Some(job.ticket());
        context.launch(JobRequest::reading(job, 0));
    }

    pub fn draw(&self, workspace: &Workspace, canvas: &mut Canvas, area: Rect) {
        let mut area = canvas.pane(area, Pane::List, "Compare", &[]);
        area.cut_top(1);
        if workspace.pairing.as_ref().is_some_and(|ticket| !ticket.is_over()) {
            return canvas.note(area, "Pairing the tensors…", theme::DIM);
        }
        if !self.is_empty() {
            let own = Span::styled(&*workspace.model().checkpoint.title, theme::STRONG);
            canvas.line(area.cut_top(2), vec!["Compare ".into(), own, " with".into()]);
            let rows = (self.count + 1).min(area.height.saturating_sub(3).into());
            self.draw_models(workspace, canvas, area.cut_top(rows as u16));
            area.cut_top(1);
        }
        for (key, text) in [
            ("d", " compares this model with another, in any format."),
            ("=", " on two tensors in the list compares those two."),
        ] {
            canvas.line(area.cut_top(1), vec![Span::styled(key, theme::KEY), text.into()]);
        }
    }

    fn draw_models(&self, workspace: &Workspace, canvas: &mut Canvas, area: Rect) {
        let others: Vec<_> = workspace.others().collect();
        let columns = [Column::text("model", 20, 0), Column::text("", area.width * 3 / 5, 1)];
        let table = Table { columns: &columns, len: others.len(), cursor: Some(self.cursor), sorted: None };
        table.draw(canvas, area, |row, column, width| {
            if column == 0 {
                return fitted(&others[row].title, width).into();
            }
            let mut facts = others[row].facts();
            while facts.join("  ").chars().count() > width && facts.pop().is_some() {}
            Span::styled(facts.join("  "), theme::DIM).into()
        });
    }
}
