//! Opening, closing and comparing models.

use std::ffi::OsString;
use std::sync::Arc;

use crate::analysis::compare::Comparison;
use crate::checkpoint::{Checkpoint, demo};
use crate::human;
use crate::importance::ImportanceMatrix;
use crate::tui::app::App;
use crate::tui::desk::Desk;
use crate::tui::dialogs::Dialog;
use crate::tui::dialogs::picker::Picker;
use crate::tui::effect::{Errand, Job, Landing, Outcome};
use crate::tui::model::ready;
use crate::tui::screen::Scope;
use crate::tui::workspace::{Compared, Workspace};
use crate::tui::{comparing, screens, theme};

impl App {
    pub(super) fn open(&mut self, addresses: Vec<OsString>) {
        let names = human::joined(addresses.iter().map(|address| address.display()), " ");
        let options = self.options.clone();
        let job = Job::at_once(format!("open {names}"), move |_| {
            Ok(Outcome::Opened(Checkpoint::open_all(&addresses, &options)?.into_iter().map(ready).collect()))
        });
        self.start(Errand::reading(job, 0));
    }

    /// Shows the first. Two that come together are also compared.
    pub fn add_models(&mut self, checkpoints: Vec<Arc<Checkpoint>>) {
        let Some((first, others)) = checkpoints.split_first() else { return };
        self.dialogs.retain(|dialog| !matches!(dialog, Dialog::Picker(_)));
        if let Some(desk) = &mut self.desk {
            let place = desk.workspace.add(first.clone());
            desk.workspace.go_to(place);
        }
        let desk = self.desk.get_or_insert_with(|| Desk::new(Workspace::new(first.clone())));
        for other in others {
            desk.workspace.add(other.clone());
        }
        self.show(screens::TENSORS);
        if let Ok(sides) = <[_; 2]>::try_from(checkpoints) {
            self.pair_opened(sides);
        }
    }

    fn pair_opened(&mut self, sides: [Arc<Checkpoint>; 2]) {
        let has_dump = sides.iter().any(|side| side.format.is_dump());
        let is_demo = sides[0].address() == demo::ADDRESSES[0];
        let Some(desk) = &mut self.desk else { return };
        let landing = if has_dump { Landing::Top } else { Landing::Nowhere };
        let job = comparing::pairing(sides, desk.workspace.importance.clone(), landing);
        desk.workspace.pairing = Some(job.ticket());
        self.start(Errand::reading(job, 0));
        if !has_dump && !is_demo {
            self.show(screens::COMPARE);
        }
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

    pub fn use_importance(&mut self, matrix: Option<Arc<ImportanceMatrix>>) {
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

    /// Closes what the screen is about.
    pub(super) fn close(&mut self) {
        let Some(desk) = &mut self.desk else { return };
        match desk.listing().scope {
            Scope::Comparison => desk.workspace.compared = None,
            Scope::Model if desk.workspace.models().len() > 1 => desk.workspace.close_model(),
            Scope::Model => {
                self.desk = None;
                self.dialogs.push(Dialog::Picker(Picker::new(Vec::new())));
            }
        }
        self.show_model();
    }
}
