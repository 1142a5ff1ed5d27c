//! The arguments of an edit: its changes, in the order in which they were typed, and where it goes.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgGroup, ArgMatches, Args, Command, FromArgMatches};

use super::writing::byte_size;
use crate::checkpoint::edit::Change;
use crate::error::{Result, failure};
use crate::output::model::{ModelDestination, OutputTarget};

// Where an edit goes.
#[derive(Debug, Clone, clap::Parser)]
#[command(group(ArgGroup::new("site").required(true).multiple(true).args(["output", "in_place", "dry_run"])))]
pub struct EditArguments {
    #[command(flatten)]
    pub changes: OrderedChanges,
    /// A new file, or a folder/ that also gets the config and the tokenizer
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Replace the model's own files. New files are renamed over them, so the target of a link is never changed
    #[arg(long, conflicts_with_all = ["output", "shard_size"])]
    in_place: bool,
    /// Say what would change, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Replace OUT, or the model in it
    #[arg(long)]
    force: bool,
    /// The largest file, such as 5G: shards safetensors, and splits GGUF [default: a folder follows its source]
    #[arg(long, value_name = "SIZE", value_parser = byte_size)]
    shard_size: Option<u64>,
}

impl EditArguments {
    pub fn target(&self) -> OutputTarget {
        let site = if self.in_place {
            ModelDestination::InPlace
        } else {
            self.output.as_deref().map(ModelDestination::at).unwrap_or_default()
        };
        OutputTarget { site, shard_size: self.shard_size, force: self.force }
    }
}

/// The changes in the order in which they were typed. clap's derive would group them by flag, but a rename before a
/// drop is not the same as one after it.
#[derive(Debug, Clone, Default)]
pub struct OrderedChanges(pub Vec<Change>);

struct Flag {
    name: &'static str,
    value_name: &'static str,
    help: &'static str,
    parse: fn(&str) -> Result<Change>,
}

const FLAGS: [Flag; 5] = [
    Flag {
        name: "set",
        value_name: "KEY=VALUE",
        help: "Give a key a value of its type. A new key is text, unless llama.cpp knows it or it ends in a type: KEY:f32=0.5",
        parse: |text| split_key(text).map(|(key, value)| Change::Set { key, value: value.into() }),
    },
    Flag {
        name: "set-file",
        value_name: "KEY=FILE",
        help: "The same, with the value in a file",
        parse: |text| split_key(text).map(|(key, path)| Change::SetFile { key, path: path.into() }),
    },
    Flag {
        name: "unset",
        value_name: "KEY",
        help: "Delete a key",
        parse: |key| Ok(Change::Unset { key: key.into() }),
    },
    Flag {
        name: "rename",
        value_name: "REGEX=REPLACEMENT",
        help: r"Rename tensors; \1 or $1 stands for a group",
        parse: |rule| rule.parse().map(Change::Rename),
    },
    Flag {
        name: "drop",
        value_name: "PATTERN",
        help: "Leave out the tensors that a pattern chooses, as for -t",
        parse: |pattern| Ok(Change::Drop(vec![pattern.into()])),
    },
];

fn split_key(text: &str) -> Result<(String, &str)> {
    let (key, value) = text.split_once('=').ok_or_else(|| failure!("`{text}` has no = after its key"))?;
    Ok((key.into(), value))
}

/// Returns the command-line arguments that reproduce `changes`.
pub fn words(changes: &[Change]) -> Vec<String> {
    let mut words = Vec::new();
    for change in changes {
        match change {
            Change::Set { key, value } => words.push(format!("--set={key}={value}")),
            Change::SetFile { key, path } => words.push(format!("--set-file={key}={}", path.display())),
            Change::Unset { key } => words.push(format!("--unset={key}")),
            Change::Rename(rule) => words.push(format!("--rename={rule}")),
            Change::Drop(patterns) => {
                words.extend(patterns.iter().map(|pattern| format!("--drop={pattern}")))
            }
        }
    }
    words
}

impl Args for OrderedChanges {
    fn augment_args(command: Command) -> Command {
        command.args(FLAGS.iter().map(|flag| {
            let argument = Arg::new(flag.name).long(flag.name).value_name(flag.value_name).help(flag.help);
            argument.action(ArgAction::Append).value_parser(flag.parse)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for OrderedChanges {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut placed = Vec::new();
        for flag in &FLAGS {
            let places = matches.indices_of(flag.name).into_iter().flatten();
            placed.extend(places.zip(matches.get_many::<Change>(flag.name).into_iter().flatten()));
        }
        placed.sort_by_key(|&(place, _)| place);
        Ok(Self(placed.into_iter().map(|(_, change)| change.clone()).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn changes_keep_their_order_and_read_back_from_their_words() {
        let typed = ["--drop=a*", "--set=k=-1=2", "--rename=b=c", "--drop=c", "--unset=k", "--set-file=k=f"];
        let arguments = EditArguments::parse_from([&["", "--dry-run"], &typed[..]].concat());
        assert_eq!(words(&arguments.changes.0), typed);
    }
}
