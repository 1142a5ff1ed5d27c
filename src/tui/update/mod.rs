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
use super::canvas::Drawn;
use super::effect::{Effect, Outcome};
use crate::engine::Ticket;
use crate::error::Result;

pub enum Message {
    Input(Event),
    Finished(Ticket, Result<Outcome>),
    /// Time has passed while jobs ran.
    Tick,
}

impl App {
    /// `drawn` is the frame that the user was looking at.
    pub fn update(&mut self, message: Message, drawn: &Drawn) -> Vec<Effect> {
        match message {
            Message::Input(event) => self.on_input(&event, drawn),
            Message::Finished(ticket, outcome) => self.on_finished(&ticket, outcome),
            Message::Tick => self.take_in_results(|job| !job.is_over()),
        }
        if let Some(desk) = &mut self.desk {
            desk.sync();
        }
        std::mem::take(&mut self.effects)
    }
}
