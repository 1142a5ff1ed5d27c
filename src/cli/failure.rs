//! How a command says that it could not do its job: on standard error, and also as JSON where that was asked for.

use std::io::{self, Write};

use serde_json::json;

use super::console;
use crate::display::human::printable;
use crate::error::Error;
use crate::output::json;
use crate::request::remedy;

/// Standard output, which remembers whether a result has gone to it.
#[derive(Default)]
pub struct Stdout {
    is_used: bool,
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_used = true;
        io::stdout().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

pub fn report(error: &Error, out: &Stdout) {
    let message = remedy::explained_for_command(error);
    console::say("error", &message);
    if !out.is_used {
        print_json_if_asked(&message);
    }
}

/// Prints the error as JSON if `--json` was given. It looks at the raw arguments, since parsing them may be what
/// failed.
pub fn print_json_if_asked(message: &str) {
    if std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json") {
        // The message is on standard error too, so nothing is lost if this fails.
        _ = json::write(io::stdout(), &json!({ "error": { "message": message } }));
    }
}

/// Prints the result of a dry run whose plan was refused. An error that is no refusal is passed on.
pub fn print_refusal(error: Error, is_json: bool, out: &mut impl Write) -> Result<(), Error> {
    if !error.is_refusal() {
        return Err(error);
    }
    let refusal = remedy::explained_for_command(&error);
    if is_json {
        return json::write(out, &json!({ "refusal": refusal, "files": [], "notes": [], "tensors": [] }));
    }
    Ok(writeln!(out, "Would stop: {}.", printable(&refusal))?)
}
