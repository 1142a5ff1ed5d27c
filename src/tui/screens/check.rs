//! What is wrong with a model, filling in as the scan goes.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::screen::{Screen, ScreenInfo, ScreenScope, UpdateContext, ViewContext};
use crate::display::human;
use crate::format::Problem;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Pane, ScreenCommand};
use crate::tui::events::keymap::{Section, bind};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{Column, Table};
use crate::tui::workspace::Workspace;
use crate::tui::workspace::model::OpenModel;
use crate::{check, shape};

pub static INFO: ScreenInfo = ScreenInfo {
    name: "Check",
    help: "check for damage, NaN, outliers and what would not load",
    scope: ScreenScope::Model,
    keys: &[&KEYS],
    make: |_| Box::new(CheckScreen::default()),
};

#[rustfmt::skip]
static KEYS: Section = Section { title: "Check", bindings: &[
    bind("Enter", Action::Enter, "go there", "go to the tensor, and to the first bad value"),
    bind("t", Action::own(&CheckAction::Scan), "", "scan all values, after a scan was cancelled"),
]};

#[derive(Clone, Copy)]
enum CheckAction {
    Scan,
}

impl ScreenCommand for CheckAction {}

#[derive(Default)]
struct CheckScreen {
    cursor: Cursor,
}

impl Screen for CheckScreen {
    fn sync(&mut self, workspace: &Workspace) {
        self.cursor.at = self.cursor.at.min(workspace.model().problems.len().saturating_sub(1));
    }

    fn keys(&self) -> Vec<&'static Section> {
        vec![&KEYS]
    }

    fn entered(&mut self, context: &mut UpdateContext) {
        context.scan();
    }

    fn act(&mut self, action: Action, context: &mut UpdateContext) {
        match action.as_own() {
            Some(CheckAction::Scan) => context.scan(),
            None if action == Action::Enter => self.go_to_problem(context),
            None => {
                self.cursor.apply(action, context.pane_size.rows, context.workspace.model().problems.len())
            }
        }
    }

    fn text_under_cursor(&self, workspace: &Workspace, _: Pane) -> Option<String> {
        workspace.model().problems.get(self.cursor.at).map(ToString::to_string)
    }

    fn draw(&self, context: &ViewContext, canvas: &mut Canvas, area: Rect) {
        let model = context.workspace.model();
        let mut area = canvas.pane(area, Pane::List, "Check", &[]);
        canvas.line(area.cut_top(1), headline(model));
        let others = context.workspace.others().map(|other| &**other);
        let misfit =
            check::projector_problem(&model.checkpoint, others).map(|problem| format!("! {problem}"));
        let unchecked = model.survey().into_iter().flat_map(|survey| survey.unchecked());
        for remark in misfit.into_iter().chain(unchecked.map(|gap| format!("Not checked: {gap}"))) {
            let lines = human::wrapped(&remark, area.width.into()).count().min(3);
            canvas.paragraph(area.cut_top(lines as u16), &remark, theme::WARNING);
        }
        area.cut_top(1);
        let Some(current) = model.problems.get(self.cursor.at) else { return };
        let mut detail = area.cut_bottom((area.height / 3).min(6));
        detail.cut_top(1);
        canvas.paragraph(detail, &current.to_string(), theme::PLAIN);
        self.draw_table(&model.problems, canvas, area);
    }
}

impl CheckScreen {
    fn go_to_problem(&self, context: &mut UpdateContext) {
        let model = context.workspace.model();
        let Some(Problem { tensor: Some(name), index, .. }) = model.problems.get(self.cursor.at) else {
            return;
        };
        let Some(&entry) = model.checkpoint.named(name).first() else { return };
        let strides = shape::strides(&model.checkpoint.entries[entry].shape);
        let position =
            index.as_ref().map(|index| index.iter().zip(strides).map(|(at, stride)| at * stride).sum());
        context.show_tensor(entry, position);
    }

    fn draw_table(&self, problems: &[Problem], canvas: &mut Canvas, area: Rect) {
        let names = problems.iter().filter_map(|problem| problem.tensor.as_ref());
        let widest = names.map(|name| name.len().max("tensor".len())).max().unwrap_or(0);
        let widest = widest.min(usize::from(area.width) * 3 / 5) as u16;
        let columns = [
            Column::text("problem", 17, 1),
            Column::text("tensor", widest, 2),
            Column::text("message", 8, 0),
        ];
        let table = Table { columns: &columns, len: problems.len(), cursor: Some(self.cursor), sorted: None };
        let names = table.names(area, 1, |row| (problems[row].tensor.as_deref().unwrap_or(""), 0));
        table.draw(canvas, area, |row, column, width| match (&problems[row], column) {
            (problem, 0) if problem.is_error() => Line::styled(format!("✖ {}", problem.code), theme::BAD),
            (problem, 0) => Line::styled(format!("! {}", problem.code), theme::WARNING),
            (_, 1) => names.of(row).into(),
            (problem, _) => human::truncate(&problem.message, width).into_owned().into(),
        });
    }
}

fn headline(model: &OpenModel) -> Span<'static> {
    match model.survey() {
        Some(survey) if model.is_scanning() => {
            format!("Reading every value… {} so far", human::counted(survey.filled(), "tensor")).into()
        }
        Some(survey) if model.is_scanned() && model.problems.iter().any(Problem::is_error) => {
            Span::styled(format!("✖ Found {}", survey.verdict()), theme::BAD)
        }
        Some(survey) if model.is_scanned() && !model.problems.is_empty() => {
            Span::styled(format!("! Found {}", survey.verdict()), theme::WARNING)
        }
        Some(survey) if model.is_scanned() => {
            Span::styled(format!("✔ Found {}", survey.verdict()), theme::GOOD)
        }
        _ => Span::styled(
            "The headers were checked, but not all values. Press t to scan them.",
            theme::WARNING,
        ),
    }
}
