//! `stats --near`: the rows of a matrix that are nearest to one of them, with their tokens.

use std::io::Write;

use serde::Serialize;

use crate::analysis::rows::nearest_rows;
use crate::checkpoint::Checkpoint;
use crate::cli::table::PrintedTable;
use crate::compute::control::Control;
use crate::description::row_tokens;
use crate::error::{Result, bail};
use crate::tokens::Vocabulary;

/// How many rows are listed unless `--rows` says otherwise.
const USUAL_COUNT: u32 = 10;

/// The token of a row.
#[derive(Serialize)]
pub struct RowToken {
    /// The token as the vocabulary stores it, such as `ĠParis`.
    token: String,
    /// The decoded text of the token, such as ` Paris`.
    text: String,
}

impl RowToken {
    pub fn of(tokens: Option<&Vocabulary>, row: u64) -> Option<Self> {
        Some(Self { token: tokens?.stored(row as usize)?.into(), text: tokens?.text(row as usize)? })
    }

    pub fn quoted(&self) -> String {
        format!("\"{}\"", self.text)
    }
}

#[derive(Serialize)]
pub struct NearRow {
    index: u64,
    #[serde(flatten)]
    token: Option<RowToken>,
    cosine: f64,
}

/// Returns the rows of `entry` that are nearest to `row`, which is a row number or a token.
pub fn find(
    checkpoint: &Checkpoint,
    entry: usize,
    row: &str,
    count: Option<u32>,
    control: &Control,
) -> Result<Vec<NearRow>> {
    let tokens = row_tokens(checkpoint, entry);
    let row = match (row.parse(), &tokens) {
        (Ok(number), _) => number,
        (Err(_), None) => {
            bail!("its rows have no tokens, so `{row}` is none of them; choose the embedding with -t")
        }
        (Err(_), Some(tokens)) => match tokens.find(row) {
            Some(id) => id as u64,
            None => bail!("\"{row}\" is not one token; `tokenize` shows how it is split"),
        },
    };
    let nearest =
        nearest_rows(&checkpoint.tensor(entry)?, row, count.unwrap_or(USUAL_COUNT) as usize, control)?;
    Ok(nearest
        .into_iter()
        .map(|(index, cosine)| NearRow { index, token: RowToken::of(tokens.as_ref(), index), cosine })
        .collect())
}

pub fn print(rows: &[NearRow], out: &mut impl Write) -> Result<()> {
    let mut table = PrintedTable::new(&[">row", ">cosine", "token", "stored as"]);
    for NearRow { index, token, cosine } in rows {
        let [text, stored] =
            token.as_ref().map(|token| [token.quoted(), token.token.clone()]).unwrap_or_default();
        table.add([index.to_string(), format!("{cosine:.4}"), text, stored]);
    }
    Ok(table.print(out)?)
}
