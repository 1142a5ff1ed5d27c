//! The text of the advice that goes with a refusal, in one version for commands and one for the explorer.

use crate::error::{Error, Remedy};

/// The advice for someone who typed a command.
fn for_command(remedy: Remedy) -> &'static str {
    match remedy {
        Remedy::Replace => "Pass --force to replace it",
        Remedy::UseParts => "Pass --raw to work on the parts as they are stored",
        Remedy::GiveShape => "Pass --shape to say which",
        Remedy::ChooseOneTensor => "Choose one tensor with -t",
        Remedy::ChooseTensors => "Name the tensors with -t",
        Remedy::LeaveOut => "Leave it out with -t '!NAME'",
        Remedy::Slice => "Take a part of it with --slice",
        Remedy::Saturate => "Choose a wider type, or pass --overflow saturate",
        Remedy::KeepNames => "Pass --keep-names to write the tensors alone, which llama.cpp cannot run",
        Remedy::Approximate => "Pass --approximate to write it all the same",
        Remedy::Requantize => "Start from the original, or pass --requantize to round a second time",
        Remedy::Pure => "Pass --pure for one type throughout",
        Remedy::NameOutput => "Name the output with -o",
        Remedy::WriteFolder => "Write a folder, with -o NAME/",
    }
}

/// The advice for someone in the explorer.
fn for_explorer(remedy: Remedy) -> &'static str {
    match remedy {
        Remedy::Replace => "Choose another name",
        Remedy::UseParts => "Press R in the tensor list to work on the parts as they are stored",
        Remedy::GiveShape => "Start tenzr-tui with --shape to say which",
        Remedy::ChooseOneTensor => "Name one tensor under Tensors",
        Remedy::ChooseTensors => "Name them under Tensors",
        Remedy::LeaveOut => "Leave it out with !NAME under Tensors",
        Remedy::Slice => "Take a part of it under Slice",
        Remedy::Saturate => "Choose a wider type, or set Overflow to saturate",
        Remedy::KeepNames => "Set Names to keep, to write the tensors alone, which llama.cpp cannot run",
        Remedy::Approximate => "Allow Approximate to write it all the same",
        Remedy::Requantize => "Start from the original, or allow Requantize to round a second time",
        Remedy::Pure => "Set Mix to one type throughout",
        Remedy::NameOutput => "Give a name under Save as",
        Remedy::WriteFolder => "End the name under Save as with /, for a folder",
    }
}

/// Returns the error message followed by its advice, as a command prints it.
pub fn explained_for_command(error: &Error) -> String {
    match error.remedy() {
        Some(remedy) => format!("{error}. {}", for_command(remedy)),
        None => error.to_string(),
    }
}

/// Returns the error message followed by its advice, as the explorer shows it.
pub fn explained(error: &Error) -> String {
    match error.remedy() {
        Some(remedy) => format!("{error}. {}", for_explorer(remedy)),
        None => error.to_string(),
    }
}
