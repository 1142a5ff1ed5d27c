//! The explorer: state, a keymap, `update`, views that only read, and a thin runtime.
//!
//! Each module uses only those listed before it.

pub mod events;

pub mod drawing;

mod widgets;

mod inspector;

mod workspace;

mod dialogs;

pub mod screens;

mod app;

mod update;
mod view;

pub mod runtime;

use std::ffi::{OsStr, OsString};

use crate::error::Result;
use crate::importance::ImportanceMatrix;
use crate::request::reading::Reading;

/// Runs the explorer until the user quits. A path that cannot be opened is an error before the screen is
/// touched.
pub fn explore(addresses: &[OsString], reading: &Reading, importance: Option<&OsStr>) -> Result<()> {
    let importance = importance.map(ImportanceMatrix::open).transpose()?;
    runtime::run(runtime::session::Session::open(
        addresses,
        reading,
        importance,
        drawing::theme::Colors::of_environment(),
    )?)
}
