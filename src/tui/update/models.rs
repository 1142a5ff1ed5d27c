//! Opening, closing and comparing models.

use std::ffi::OsString;
use std::sync::Arc;

use super::edits::unwritten;
use crate::adapter;
use crate::analysis::compare::{Comparison, Criteria};
use crate::checkpoint::{Checkpoint, demo};
use crate::display::human;
use crate::importance::ImportanceMatrix;
use crate::request::reading::Reading;
use crate::tui::app::App;
use crate::tui::app::UiState;
use crate::tui::dialogs::picker::Picker;
use crate::tui::dialogs::{Confirmed, Dialog, cast};
use crate::tui::drawing::theme;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest, JumpTarget, Opened};
use crate::tui::screens;
use crate::tui::screens::screen::ScreenScope;
use crate::tui::workspace::model::ready;
use crate::tui::workspace::{Compared, Workspace};
use crate::tui::workspace::{comparing, opening};

impl App {
    pub(super) fn open(&mut self, addresses: Vec<OsString>) {
        let names = human::joined(addresses.iter().map(|address| address.display()), " ");
        // An adapter on the command line is for the first model alone.
        let reading =
            Reading { lora: self.reading.lora.clone().filter(|_| self.ui.is_none()), ..self.reading.clone() };
        let reading = Reading { lora_scale: reading.lora.as_ref().and(reading.lora_scale), ..reading };
        let importance = self.importance();
        let job = Job::at_once(format!("open {names}"), move |_| {
            Ok(JobOutcome::Opened(opening::open(&addresses, &reading, importance)?))
        });
        self.start(JobRequest::reading(job, 0));
    }

    pub(super) fn open_picker(&mut self) {
        let picker = match &self.ui {
            Some(ui) => Picker::near(&ui.workspace.model().checkpoint),
            None => Picker::new(),
        };
        self.dialogs.push(Dialog::Picker(picker));
    }

    /// Returns the base with its adapter, while the screen shows what that adapter changes.
    pub fn shown_adapted_model(&self) -> Option<Arc<Checkpoint>> {
        let ui = self.ui.as_ref().filter(|ui| ui.screen_info().scope == ScreenScope::Comparison)?;
        let comparison = &ui.workspace.compared.as_ref()?.comparison;
        let is_adapted = |side: &&Arc<Checkpoint>| side.derivation::<adapter::Applied>().is_some();
        comparison.sides.iter().rfind(is_adapted).filter(|_| comparison.shows_adapter).cloned()
    }

    /// Makes `adapted` the current model, and opens the dialog that writes it.
    pub(super) fn offer_to_merge(&mut self, adapted: Arc<Checkpoint>) {
        let Some(ui) = &mut self.ui else { return };
        let open = ui.workspace.models().iter().position(|model| model.checkpoint.id == adapted.id);
        let place = open.unwrap_or_else(|| ui.workspace.add(adapted));
        ui.workspace.go_to(place);
        self.show(screens::TENSORS);
        self.open_form(|ui| Some(cast::form(&ui.workspace)));
    }

    fn importance(&self) -> Option<Arc<ImportanceMatrix>> {
        match &self.ui {
            Some(ui) => ui.workspace.importance.clone(),
            None => self.first_importance.clone(),
        }
    }

    /// Adds the opened models and shows the first. If they form a comparison or a series, it starts that too.
    pub fn add_opened(&mut self, Opened { checkpoints, series }: Opened) {
        self.dialogs.retain(|dialog| !matches!(dialog, Dialog::Picker(_)));
        self.add_models(&checkpoints);
        self.show(screens::TENSORS);
        // A newcomer starts with the tensors, and finds the demo's comparison and run ready.
        let is_demo = checkpoints.first().is_some_and(|first| first.address() == demo::ADDRESSES[0]);
        match &checkpoints[..] {
            [a, b, ..] if is_demo || checkpoints.len() == 2 => {
                self.pair_opened([a.clone(), b.clone()], is_demo)
            }
            [base, adapter, merged] if opening::is_merge_check(&checkpoints) => {
                self.check_merge(base.clone(), adapter.clone(), merged.clone())
            }
            _ => {}
        }
        match series {
            Some(series) if is_demo => {
                self.scan_series(series);
                let tour = "2 shows the model, } the next one, 5 a comparison, 6 a run; ? finds any action";
                self.say(tour.into(), theme::ACCENT);
            }
            Some(series) => self.follow(series),
            None => {}
        }
    }

    fn add_models(&mut self, checkpoints: &[Arc<Checkpoint>]) {
        let Some((first, others)) = checkpoints.split_first() else { return };
        if let Some(ui) = &mut self.ui {
            let place = ui.workspace.add(first.clone());
            ui.workspace.go_to(place);
        }
        let importance = self.importance();
        let ui = self.ui.get_or_insert_with(|| UiState::new(Workspace::new(first.clone())));
        ui.workspace.importance = importance;
        for other in others {
            ui.workspace.add(other.clone());
        }
    }

    fn pair_opened(&mut self, sides: [Arc<Checkpoint>; 2], stays: bool) {
        // A dump may turn out to match no tensor, and then the user needs the tensor list.
        let has_dump = sides.iter().any(|side| side.is_dump());
        let jump = if adapter::is_adapter(&sides[1]) && !adapter::is_adapter(&sides[0]) {
            JumpTarget::Map
        } else if has_dump {
            JumpTarget::Top
        } else {
            JumpTarget::Nowhere
        };
        let criteria = Criteria {
            importance: self.importance(),
            adapter_scale: self.reading.lora_scale,
            ..Criteria::default()
        };
        self.start_pairing(comparing::pairing(sides, criteria, jump));
        if !has_dump && !stays {
            self.show(screens::COMPARE);
        }
    }

    fn check_merge(&mut self, base: Arc<Checkpoint>, adapter: Arc<Checkpoint>, merged: Arc<Checkpoint>) {
        let scale = self.reading.adapter_scale();
        self.start_pairing(Job::at_once("pair the tensors", move |_| {
            let adapted = ready(adapter::apply(&base, &adapter, scale)?);
            // A merge is stored in a narrower type than it is computed in.
            let criteria = Criteria { accepts_rounding: true, ..Criteria::default() };
            let comparison = Comparison::new([adapted.clone(), merged], &criteria)?.into();
            Ok(JobOutcome::Paired { comparison, opened: Some(adapted), jump: JumpTarget::Nowhere })
        }));
        self.show(screens::COMPARE);
    }

    fn start_pairing(&mut self, job: Job) {
        if let Some(ui) = &mut self.ui {
            ui.workspace.pairing = Some(job.ticket());
        }
        self.start(JobRequest::reading(job, 0));
    }

    pub(super) fn start_comparison(
        &mut self,
        comparison: Arc<Comparison>,
        opened: Option<Arc<Checkpoint>>,
        jump: JumpTarget,
    ) {
        let Some(ui) = &mut self.ui else { return };
        if let Some(opened) = opened {
            ui.workspace.add(opened);
        }
        let stays = jump == JumpTarget::Nowhere;
        let job_request = comparing::filling(&comparison);
        ui.workspace.compared =
            Some(Compared { comparison, ticket: job_request.job.ticket(), jump, stale: None });
        ui.workspace.pairing = None;
        self.launch(job_request);
        if !stays {
            self.show(screens::COMPARE);
        }
    }

    pub(super) fn use_importance(&mut self, matrix: Option<Arc<ImportanceMatrix>>) {
        let Some(ui) = &mut self.ui else { return };
        let message = match &matrix {
            Some(matrix) => {
                format!("Precision, casts and new comparisons are weighted by {}", matrix.file().title)
            }
            None => "No importance matrix is used".into(),
        };
        ui.workspace.importance = matrix;
        self.say(message, theme::GOOD);
    }

    pub(super) fn step_model(&mut self, by: isize) {
        let has_stepped = self.step_in_series(by);
        if has_stepped {
            return;
        }
        let Some(ui) = &mut self.ui else { return };
        let count = ui.workspace.models().len() as isize;
        ui.workspace.go_to((ui.workspace.place() as isize + by).rem_euclid(count) as usize);
        self.show_model();
    }

    /// Re-enters the current screen after the model changed, or shows the tensor list if the screen is not about a
    /// model.
    pub(super) fn show_model(&mut self) {
        let Some(ui) = &self.ui else { return };
        self.show(if ui.screen_info().scope == ScreenScope::Model { ui.shown() } else { screens::TENSORS });
    }

    /// Closes what the screen is about, and asks first if changes would be lost.
    pub(super) fn close(&mut self) {
        let Some(ui) = &self.ui else { return };
        match unwritten(&ui.workspace.model().checkpoint)
            .filter(|_| ui.screen_info().scope == ScreenScope::Model)
        {
            Some(loss) => self
                .dialogs
                .push(Dialog::Confirm(format!("{loss}. Close it, and discard them?"), Confirmed::Close)),
            None => self.close_without_asking(),
        }
    }

    pub(super) fn close_without_asking(&mut self) {
        let Some(ui) = &mut self.ui else { return };
        match ui.screen_info().scope {
            ScreenScope::Comparison => ui.workspace.compared = None,
            ScreenScope::Series => ui.workspace.followed = None,
            ScreenScope::Model if ui.workspace.models().len() > 1 => ui.workspace.close_model(),
            ScreenScope::Model => {
                self.ui = None;
                self.open_picker();
            }
        }
        self.show_model();
    }
}
