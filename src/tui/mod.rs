//! The explorer: state, a keymap, `update`, views that only read, and a thin runtime.
//!
//! Each module uses only those listed before it.

mod tab;

pub mod action;
pub mod keymap;
pub mod theme;

mod canvas;
mod effect;

mod widgets;

mod inspector;

mod model;

mod workspace;

mod comparing;
mod opening;
mod staging;

mod dialogs;

mod screen;

mod screens;

pub mod catalogue;
mod desk;

mod app;

mod footer;
mod header;
mod update;
mod view;

pub mod session;
mod terminal;

mod runtime;

use std::ffi::{OsStr, OsString};

use crate::error::Result;
use crate::importance::ImportanceMatrix;
use crate::request::reading::Reading;

/// Runs the explorer until the user quits. A path that cannot be opened is an error before the screen is
/// touched.
pub fn explore(addresses: &[OsString], reading: &Reading, importance: Option<&OsStr>) -> Result<()> {
    let importance = importance.map(ImportanceMatrix::open).transpose()?;
    runtime::run(session::Session::open(addresses, reading, importance, theme::Colors::of_environment())?)
}
