use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use color_eyre::config::{HookBuilder, Theme};
use color_eyre::{Report, Section};
use tenzr_tui::error::Error;
use tenzr_tui::request::remedy;
use tenzr_tui::{cli, human};

/// The status when the job could not be done. 1, which a returned error would give, means a finding.
const COULD_NOT: u8 = 2;

fn main() -> color_eyre::Result<ExitCode> {
    keep_backtraces_for_panics();
    let has_colour =
        io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
    let theme = if has_colour { Theme::dark() } else { Theme::new() };
    HookBuilder::new().theme(theme).display_env_section(false).install()?;
    Ok(cli::main().unwrap_or_else(|error| {
        // With standard error gone there is nobody left to tell.
        _ = writeln!(io::stderr(), "error:{:?}", report(&error));
        ExitCode::from(COULD_NOT)
    }))
}

/// A report is made here, so its backtrace would say nothing about the error, and bury the message of anyone
/// who has `RUST_BACKTRACE` set.
#[allow(unsafe_code)]
fn keep_backtraces_for_panics() {
    // SAFETY: no other thread exists yet that could read the environment.
    unsafe { std::env::set_var("RUST_LIB_BACKTRACE", "0") };
}

fn report(error: &Error) -> Report {
    let report = Report::msg(human::printable_lines(&error.to_string()).into_owned());
    match error.remedy() {
        Some(remedy) => report.suggestion(remedy::for_command(remedy)),
        None => report,
    }
}
