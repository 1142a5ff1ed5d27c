//! Shell completions and the man page, both made from the argument definitions.

use std::io::Write;

use clap::Command;
use clap_mangen::Man;

use crate::error::Result;

pub fn completions(mut command: Command, shell: clap_complete::Shell, out: &mut impl Write) -> Result<()> {
    // The generator panics on a failed write, so it does not get the pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, env!("CARGO_PKG_NAME"), &mut script);
    Ok(out.write_all(&script)?)
}

/// Writes one man page, with a section for each command.
pub fn man(command: Command, out: &mut impl Write) -> Result<()> {
    let page = Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    for subcommand in command.get_subcommands() {
        let about = subcommand.get_about().unwrap_or_default();
        let mut options = Vec::new();
        Man::new(subcommand.clone()).render_options_section(&mut options)?;
        let heading = format!(".SH \"TENZR-TUI {}\"\n{about}.", subcommand.get_name().to_uppercase());
        out.write_all(String::from_utf8_lossy(&options).replace(".SH OPTIONS", &heading).as_bytes())?;
    }
    Ok(page.render_extra_section(out)?)
}
