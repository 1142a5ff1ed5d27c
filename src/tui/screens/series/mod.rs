//! A training run, or several variants of a model, on one screen.

mod detail;
mod grid;
mod keys;
mod quality;
mod state;
mod view;

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::Span;

use keys::SeriesAction;
use state::SeriesGrid;

use super::screen::{Screen, ScreenInfo, ScreenScope, UpdateContext, ViewContext};
use crate::analysis::compare::{Comparison, Criteria};
use crate::analysis::series::{self, Series, SeriesInputs};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::select::Filter;
use crate::error::Result;
use crate::tui::dialogs;
use crate::tui::dialogs::measure::{self, MeasureTarget};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Pane};
use crate::tui::events::effect::{Job, JobOutcome, JobRequest, JumpTarget};
use crate::tui::events::keymap::Section;
use crate::tui::workspace::Workspace;
use crate::tui::workspace::model::ready;
use crate::tui::workspace::opening;

pub static INFO: ScreenInfo = ScreenInfo {
    name: "Series",
    help: "a training run, or several quantizations, side by side",
    scope: ScreenScope::Series,
    keys: &[&keys::KEYS],
    make: |_| Box::new(SeriesScreen::default()),
};

#[derive(Default)]
struct SeriesScreen {
    /// The state of the series, or `None` while there is no series.
    series_grid: Option<SeriesGrid>,
    revision: Option<u64>,
    /// The run that the current model is a checkpoint of.
    enclosing_run: Option<OsString>,
}

impl Screen for SeriesScreen {
    fn sync(&mut self, workspace: &Workspace) {
        let Some(followed) = &workspace.followed else { return self.series_grid = None };
        if self.series_grid.as_ref().is_none_or(|series_grid| series_grid.series.id != followed.series.id) {
            self.series_grid = Some(SeriesGrid::new(followed.series.clone()));
            self.revision = None;
        }
        if let Some(series_grid) =
            self.series_grid.as_mut().filter(|_| self.revision != Some(workspace.revision))
        {
            self.revision = Some(workspace.revision);
            series_grid.refresh();
        }
        // The plot comes up by itself with the first result.
        if let Some(series_grid) = self
            .series_grid
            .as_mut()
            .filter(|series_grid| series_grid.measured_count() > 0 && !series_grid.was_measured)
        {
            (series_grid.shows_quality, series_grid.was_measured) = (true, true);
        }
    }

    fn keys(&self) -> Vec<&'static Section> {
        if self.series_grid.is_some() { vec![&keys::KEYS] } else { Vec::new() }
    }

    fn entered(&mut self, context: &mut UpdateContext) {
        self.enclosing_run = if self.series_grid.is_none() {
            enclosing_run(&context.workspace.model().checkpoint)
        } else {
            None
        };
    }

    fn act(&mut self, action: Action, context: &mut UpdateContext) {
        let Some(series_grid) = &mut self.series_grid else {
            match (action, &self.enclosing_run) {
                (Action::Enter, _) if context.workspace.models().len() > 1 => line_up_open_models(context),
                (Action::Enter, Some(run)) => line_up_run(run.clone(), context),
                _ => {}
            }
            return;
        };
        series_grid.has_moved = true;
        match action.as_own() {
            Some(SeriesAction::NextMeasure) => series_grid.next_measure(),
            Some(SeriesAction::Sort) => series_grid.toggle_sort(),
            Some(SeriesAction::Fold) => series_grid.toggle_group(),
            Some(SeriesAction::FoldAll) => series_grid.toggle_all_groups(),
            Some(SeriesAction::GoToTrouble) => {
                let has_trouble = series_grid.go_to_trouble();
                if !has_trouble {
                    context.say("Nothing has gone wrong in what was read", theme::GOOD);
                }
            }
            Some(SeriesAction::OpenStep) => open_step(series_grid, context),
            Some(SeriesAction::Against) => context.open(dialogs::series::reference_form(
                &series_grid.series,
                series_grid.column,
                context.workspace,
            )),
            Some(SeriesAction::Save) if series_grid.series.table().is_complete() => {
                context.open(dialogs::series::save_form(&series_grid.series))
            }
            Some(SeriesAction::Save) => {
                context.say("A series can be saved once all of it is read", theme::WARNING)
            }
            Some(SeriesAction::MeasureQuality) => match &series_grid.series.inputs.reference {
                Some(reference) => {
                    context.open(measure::form(MeasureTarget::Series(series_grid.series.clone()), reference))
                }
                None => context.say("Quality is measured against a reference; a chooses one", theme::WARNING),
            },
            Some(SeriesAction::ToggleQuality) if series_grid.measured_count() == 0 => {
                context.say("No quality has been measured yet; Q does that", theme::WARNING)
            }
            Some(SeriesAction::ToggleQuality) => series_grid.shows_quality ^= true,
            None if action == Action::Enter => compare_step(series_grid, context),
            None if series_grid.shows_quality => series_grid.navigate_models(action),
            None => series_grid.navigate(action, context.pane_size),
        }
    }

    fn back(&mut self, _: &mut UpdateContext) -> bool {
        self.series_grid.as_mut().is_some_and(|series_grid| std::mem::take(&mut series_grid.shows_quality))
    }

    fn search(&self, _: Pane) -> Option<&str> {
        Some(&self.series_grid.as_ref()?.layout.filter.text)
    }

    fn set_search(&mut self, _: Pane, text: &str) -> Result<()> {
        let Some(series_grid) = &mut self.series_grid else { return Ok(()) };
        series_grid.layout.filter = Filter::while_typing(text, series_grid.series.table().rows.iter())?;
        series_grid.has_moved = true;
        series_grid.refresh();
        Ok(())
    }

    fn text_under_cursor(&self, _: &Workspace, _: Pane) -> Option<String> {
        let series_grid = self.series_grid.as_ref()?;
        Some(series_grid.series.table().rows[series_grid.current_row()?].name.to_string())
    }

    fn draw(&self, context: &ViewContext, canvas: &mut Canvas, area: Rect) {
        let Some(series_grid) = &self.series_grid else {
            return draw_empty_state(context.workspace, self.enclosing_run.as_deref(), canvas, area);
        };
        if series_grid.shows_quality {
            return series_grid.draw_quality(canvas, area);
        }
        let mut panes = context.panes(series_grid.draw_findings(canvas, area), 63);
        // A low pane under the grid has no room for the curves, and needs less for its figures.
        if let (Some(list), Some(detail)) = (&mut panes.list, &mut panes.detail)
            && detail.y > list.y
            && detail.height < 12
        {
            list.height += detail.cut_top(detail.height.saturating_sub(4)).height;
        }
        if let Some(area) = panes.list {
            series_grid.draw(canvas, area);
        }
        if let Some(area) = panes.detail {
            series_grid.draw_detail(canvas, area);
        }
    }
}

/// What the cursor is on.
struct CursorTarget {
    series: Arc<Series>,
    address: OsString,
    /// The address of the model that the step is measured against.
    base: Option<OsString>,
    /// The tensor's name in the step's own model.
    tensor: Option<String>,
}

fn cursor_target(series_grid: &SeriesGrid) -> Option<CursorTarget> {
    let table = series_grid.series.table();
    let column = table.columns.get(series_grid.column)?;
    Some(CursorTarget {
        series: series_grid.series.clone(),
        address: column.step.address.clone(),
        base: column.base.clone(),
        tensor: series_grid.current_row().map(|row| table.own_name(series_grid.column, row).into()),
    })
}

fn compare_step(series_grid: &SeriesGrid, context: &mut UpdateContext) {
    let Some(CursorTarget { series, address, base, tensor }) = cursor_target(series_grid) else { return };
    let Some(base) = base else {
        return context.say("Nothing comes before this one to compare it with; t opens it", theme::WARNING);
    };
    let job = Job::at_once("pair the tensors", move |_| {
        let base = match &series.inputs.reference {
            Some(reference) => reference.clone(),
            None => ready(series.open_step(&base)?),
        };
        let criteria = Criteria { importance: series.inputs.importance.clone(), ..Criteria::default() };
        let comparison = Comparison::new([base, ready(series.open_step(&address)?)], &criteria)?.into();
        Ok(JobOutcome::Paired {
            comparison,
            opened: None,
            jump: tensor.map_or(JumpTarget::Top, JumpTarget::Tensor),
        })
    });
    context.launch(JobRequest::reading(job, 0));
}

fn open_step(series_grid: &SeriesGrid, context: &mut UpdateContext) {
    if let Some(CursorTarget { series, address, tensor, .. }) = cursor_target(series_grid) {
        context.launch(JobRequest::reading(opening::step(&series, address, tensor), 0));
    }
}

fn line_up_open_models(context: &mut UpdateContext) {
    let checkpoints: Vec<_> =
        context.workspace.models().iter().map(|model| model.checkpoint.clone()).collect();
    let importance = context.workspace.importance.clone();
    let job = Job::at_once("line up the models", move |_| {
        Ok(JobOutcome::LinedUp(opening::line_up(&checkpoints, importance)))
    });
    context.launch(JobRequest::reading(job, 0));
}

fn enclosing_run(checkpoint: &Checkpoint) -> Option<OsString> {
    let parent = Path::new(checkpoint.address()).parent().filter(|_| !checkpoint.is_remote())?;
    let folder: OsString = if parent.as_os_str().is_empty() { ".".into() } else { parent.into() };
    series::is_run(std::slice::from_ref(&folder)).then_some(folder)
}

fn line_up_run(run: OsString, context: &mut UpdateContext) {
    let options = context.workspace.model().checkpoint.options().clone();
    let job = Job::at_once("line up the models", move |_| {
        let inputs = SeriesInputs { paths: vec![run], options, ..SeriesInputs::default() };
        Ok(JobOutcome::LinedUp(Series::new(inputs).into()))
    });
    context.launch(JobRequest::reading(job, 0));
}

fn draw_empty_state(workspace: &Workspace, run: Option<&OsStr>, canvas: &mut Canvas, area: Rect) {
    let mut area = canvas.pane(area, Pane::List, "Series", &[]);
    area.cut_top(1);
    let mut offers =
        vec![("o", " opens a training run: a folder with checkpoint-100, checkpoint-200 and so on.".into())];
    match (workspace.models().len(), run) {
        (1, None) => offers.push((
            "o",
            " also opens more models, such as quantizations of this one, to line up here.".into(),
        )),
        (1, Some(run)) => {
            offers.insert(0, ("Enter", format!(" follows the run that this model is in: {}", run.display())))
        }
        (count, _) => offers.insert(0, ("Enter", format!(" lines up the {count} open models."))),
    }
    for (key, text) in offers {
        canvas.line(area.cut_top(1), vec![Span::styled(key, theme::KEY), String::into(text)]);
    }
}
