use std::io::{self, IsTerminal};
use std::process::ExitCode;

use color_eyre::config::{HookBuilder, Theme};

fn main() -> color_eyre::Result<ExitCode> {
    // These hooks only report panics. The commands print their own errors.
    let has_colour =
        io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
    let theme = if has_colour { Theme::dark() } else { Theme::new() };
    HookBuilder::new().theme(theme).display_env_section(false).install()?;
    Ok(tenzr_tui::cli::main())
}
