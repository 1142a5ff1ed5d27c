//! Every change of state. Nothing here draws, waits or reads a tensor; that is asked for as an effect.

mod actions;
mod dialogs;
mod edits;
mod input;
mod jobs;
mod models;
mod reload;
mod series;

use crossterm::event::Event;

use super::app::App;
use super::drawing::canvas::Drawn;
use super::events::effect::{Effect, JobOutcome};
use crate::engine::Ticket;
use crate::error::Result;

pub enum AppMessage {
    Input(Event),
    Finished(Ticket, Result<JobOutcome>),
    /// Time has passed while jobs ran.
    Tick,
}

impl App {
    /// Applies `message`, and returns the effects to run. `drawn` is the frame that the user was looking at.
    pub fn update(&mut self, message: AppMessage, drawn: &Drawn) -> Vec<Effect> {
        match message {
            AppMessage::Input(event) => self.on_input(&event, drawn),
            AppMessage::Finished(ticket, outcome) => self.on_finished(&ticket, outcome),
            AppMessage::Tick => self.refresh_results(|job| !job.is_over()),
        }
        if let Some(ui) = &mut self.ui {
            ui.sync();
        }
        std::mem::take(&mut self.effects)
    }
}
