//! Opening, closing and comparing models.

use std::ffi::OsString;
use std::sync::Arc;

use super::edits::unwritten;
use crate::analysis::compare::{Comparison, Criteria};
use crate::checkpoint::{Checkpoint, demo};
use crate::importance::ImportanceMatrix;
use crate::request::reading::Reading;
use crate::tui::app::App;
use crate::tui::desk::Desk;
use crate::tui::dialogs::picker::Picker;
use crate::tui::dialogs::{Confirmed, Dialog, cast};
use crate::tui::effect::{Errand, Job, Landing, Opened, Outcome};
use crate::tui::model::ready;
use crate::tui::screen::Scope;
use crate::tui::workspace::{Compared, Workspace};
use crate::tui::{comparing, opening, screens, theme};
use crate::{adapter, human};

impl App {
    pub(super) fn open(&mut self, addresses: Vec<OsString>) {
        let names = human::joined(addresses.iter().map(|address| address.display()), " ");
        // An adapter on the command line is for the first model alone.
        let reading = Reading {
            lora: self.reading.lora.clone().filter(|_| self.desk.is_none()),
            ..self.reading.clone()
        };
        let reading = Reading { lora_scale: reading.lora.as_ref().and(reading.lora_scale), ..reading };
        let importance = self.importance();
        let job = Job::at_once(format!("open {names}"), move |_| {
            Ok(Outcome::Opened(opening::open(&addresses, &reading, importance)?))
        });
        self.start(Errand::reading(job, 0));
    }

    pub(super) fn open_picker(&mut self) {
        let picker = match &self.desk {
            Some(desk) => Picker::near(&desk.workspace.model().checkpoint),
            None => Picker::new(),
        };
        self.dialogs.push(Dialog::Picker(picker));
    }

    /// The base with its adapter, while the screen shows what that adapter changes.
    pub fn adapted_on_show(&self) -> Option<Arc<Checkpoint>> {
        let desk = self.desk.as_ref().filter(|desk| desk.listing().scope == Scope::Comparison)?;
        let comparison = &desk.workspace.compared.as_ref()?.comparison;
        let is_adapted = |side: &&Arc<Checkpoint>| side.derivation::<adapter::Applied>().is_some();
        comparison.sides.iter().rfind(is_adapted).filter(|_| comparison.shows_adapter).cloned()
    }

    /// Makes `adapted` the current model, and opens the dialog that writes it.
    pub(super) fn offer_to_merge(&mut self, adapted: Arc<Checkpoint>) {
        let Some(desk) = &mut self.desk else { return };
        let open = desk.workspace.models().iter().position(|model| model.checkpoint.id == adapted.id);
        let place = open.unwrap_or_else(|| desk.workspace.add(adapted));
        desk.workspace.go_to(place);
        self.show(screens::TENSORS);
        self.open_form(|desk| Some(cast::form(&desk.workspace)));
    }

    fn importance(&self) -> Option<Arc<ImportanceMatrix>> {
        match &self.desk {
            Some(desk) => desk.workspace.importance.clone(),
            None => self.first_importance.clone(),
        }
    }

    /// Shows the first model, or what several come to together.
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
        if let Some(desk) = &mut self.desk {
            let place = desk.workspace.add(first.clone());
            desk.workspace.go_to(place);
        }
        let importance = self.importance();
        let desk = self.desk.get_or_insert_with(|| Desk::new(Workspace::new(first.clone())));
        desk.workspace.importance = importance;
        for other in others {
            desk.workspace.add(other.clone());
        }
    }

    fn pair_opened(&mut self, sides: [Arc<Checkpoint>; 2], stays: bool) {
        // A dump may turn out to have no partner, and then the list is the place to be.
        let has_dump = sides.iter().any(|side| side.is_dump());
        let landing = if adapter::is_adapter(&sides[1]) && !adapter::is_adapter(&sides[0]) {
            Landing::Map
        } else if has_dump {
            Landing::Top
        } else {
            Landing::Nowhere
        };
        let criteria = Criteria {
            importance: self.importance(),
            adapter_scale: self.reading.lora_scale,
            ..Criteria::default()
        };
        self.start_pairing(comparing::pairing(sides, criteria, landing));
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
            Ok(Outcome::Paired { comparison, opened: Some(adapted), landing: Landing::Nowhere })
        }));
        self.show(screens::COMPARE);
    }

    fn start_pairing(&mut self, job: Job) {
        if let Some(desk) = &mut self.desk {
            desk.workspace.pairing = Some(job.ticket());
        }
        self.start(Errand::reading(job, 0));
    }

    pub(super) fn start_comparison(
        &mut self,
        comparison: Arc<Comparison>,
        opened: Option<Arc<Checkpoint>>,
        landing: Landing,
    ) {
        let Some(desk) = &mut self.desk else { return };
        if let Some(opened) = opened {
            desk.workspace.add(opened);
        }
        let stays = landing == Landing::Nowhere;
        let errand = comparing::filling(&comparison);
        desk.workspace.compared =
            Some(Compared { comparison, ticket: errand.job.ticket(), landing, stale: None });
        desk.workspace.pairing = None;
        self.launch(errand);
        if !stays {
            self.show(screens::COMPARE);
        }
    }

    pub(super) fn use_importance(&mut self, matrix: Option<Arc<ImportanceMatrix>>) {
        let Some(desk) = &mut self.desk else { return };
        let message = match &matrix {
            Some(matrix) => {
                format!("Precision, casts and new comparisons are weighted by {}", matrix.file().title)
            }
            None => "No importance matrix is used".into(),
        };
        desk.workspace.importance = matrix;
        self.say(message, theme::GOOD);
    }

    pub(super) fn step_model(&mut self, by: isize) {
        let has_stepped = self.step_in_series(by);
        if has_stepped {
            return;
        }
        let Some(desk) = &mut self.desk else { return };
        let count = desk.workspace.models().len() as isize;
        desk.workspace.go_to((desk.workspace.place() as isize + by).rem_euclid(count) as usize);
        self.show_model();
    }

    /// Enters the screen anew for another model, or goes to one that is about a model.
    pub(super) fn show_model(&mut self) {
        let Some(desk) = &self.desk else { return };
        self.show(if desk.listing().scope == Scope::Model { desk.shown() } else { screens::TENSORS });
    }

    /// Closes what the screen is about, and asks first if changes would be lost.
    pub(super) fn close(&mut self) {
        let Some(desk) = &self.desk else { return };
        match unwritten(&desk.workspace.model().checkpoint).filter(|_| desk.listing().scope == Scope::Model) {
            Some(loss) => self
                .dialogs
                .push(Dialog::Confirm(format!("{loss}. Close it, and discard them?"), Confirmed::Close)),
            None => self.close_unasked(),
        }
    }

    pub(super) fn close_unasked(&mut self) {
        let Some(desk) = &mut self.desk else { return };
        match desk.listing().scope {
            Scope::Comparison => desk.workspace.compared = None,
            Scope::Series => desk.workspace.followed = None,
            Scope::Model if desk.workspace.models().len() > 1 => desk.workspace.close_model(),
            Scope::Model => {
                self.desk = None;
                self.open_picker();
            }
        }
        self.show_model();
    }
}
