//! A safetensors or GGUF file: laid out first, then filled on all cores.

mod container;
mod metadata;

use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

pub use container::{Container, Dialect, rows_fit};

use super::atomic::Output;
use crate::analysis::rounding::{Loss, Rounding};
use crate::checkpoint::Checkpoint;
use crate::codec::Encoding;
use crate::control::Control;
use crate::dtype::DType;
use crate::error::{About, Result, bail};
use crate::format::{Format, Name, Record, gguf, safetensors};
use crate::human::{self, counted};
use crate::shape::Shape;
use crate::tensor::{Stored, Tensor, fold};

/// Bytes that one thread copies at a time.
const COPIED: u64 = 1 << 20;
/// The longest tensor name that stock ggml reads.
const GGML_NAME: usize = 63;

pub enum Filling {
    Copy(Stored),
    Round(Rounding),
}

/// One tensor of the new file.
pub struct Piece {
    pub name: Name,
    pub shape: Shape,
    /// The type that it had.
    pub from: String,
    pub tensor: Tensor,
    pub filling: Filling,
    /// Why it does not get the type that was asked for.
    pub note: Option<&'static str>,
    /// Whether it is a stored part of a packed weight.
    pub is_part: bool,
}

impl Piece {
    fn encoding(&self) -> Encoding {
        match &self.filling {
            Filling::Copy(stored) => stored.encoding,
            Filling::Round(rounding) => rounding.stored_as(),
        }
    }

    /// The type that its values are rounded to.
    pub fn to(&self) -> DType {
        match &self.filling {
            Filling::Copy(stored) => stored.encoding.dtype,
            Filling::Round(rounding) => rounding.to.dtype,
        }
    }

    /// As [`Self::to`], with the type that it is stored in if that is another.
    fn outcome(&self) -> String {
        let (to, stored) = (self.to(), self.encoding().dtype);
        if to == stored { to.to_string() } else { format!("{to}, stored as {stored}") }
    }

    pub fn bytes(&self) -> u64 {
        self.encoding().bytes_for(self.tensor.len())
    }

    /// What writing it would cost.
    pub fn measure(&self, control: &Control) -> Result<Loss> {
        match &self.filling {
            Filling::Round(rounding) => rounding.measure(&self.tensor, control).about(&self.name),
            Filling::Copy(stored) => {
                control.advance(stored.bytes);
                Ok(Loss::default())
            }
        }
    }

    fn fill(&self, control: &Control, store: impl Fn(u64, &[u8]) -> Result<()> + Sync) -> Result<Loss> {
        let stored = match &self.filling {
            Filling::Round(rounding) => return rounding.apply(&self.tensor, control, store),
            Filling::Copy(stored) => stored,
        };
        let block_bytes = stored.encoding.block().1 as u64;
        let copy = |blocks: std::ops::Range<u64>| {
            let bytes = stored.blocks(blocks.clone())?;
            control.advance(bytes.len() as u64);
            // A write from a map whose file has shrunk fails with a cause that would mislead.
            store(blocks.start * block_bytes, &bytes).or_else(|cause| self.tensor.verify().and(Err(cause)))
        };
        fold(0..stored.bytes.div_ceil(block_bytes), COPIED / block_bytes, control, &copy, &|(), ()| ())?;
        Ok(Loss::default())
    }
}

pub struct ModelFile {
    /// In the order of the file.
    pub pieces: Vec<Piece>,
    pub bytes: u64,
    /// What the file will lack, or who will be unable to read it.
    pub notes: Vec<String>,
    /// What to advise when values overflow; `None` if they may.
    pub overflow_remedy: Option<&'static str>,
    source: String,
    header: Vec<u8>,
    offsets: Vec<u64>,
}

impl ModelFile {
    pub fn new(checkpoint: &Checkpoint, container: Container, mut pieces: Vec<Piece>) -> Result<Self> {
        let source = checkpoint.address().display().to_string();
        let mut names = foldhash::HashSet::default();
        if let Some(piece) = pieces.iter().find(|piece| !names.insert(&*piece.name)) {
            bail!("{source}: {}: two tensors have this name, which no reader would accept", piece.name);
        }
        let is_gguf = container.format == Format::Gguf;
        if !is_gguf {
            if names.contains(safetensors::METADATA_KEY) {
                bail!("{source}: safetensors does not allow a tensor named {}", safetensors::METADATA_KEY);
            }
            // Widest first, which aligns every tensor without padding.
            pieces.sort_by(|a, b| b.encoding().dtype.cmp(&a.encoding().dtype).then(a.name.cmp(&b.name)));
        }
        let mut notes = Vec::new();
        let (metadata, alignment) = metadata::carry_over(checkpoint, container, &pieces, &mut notes);
        let mut end = 0u64;
        let mut records = Vec::new();
        for piece in &pieces {
            let (name, shape, bytes) = (&piece.name, &piece.shape[..], piece.bytes());
            records.push(Record { name, shape, dtype: piece.encoding().dtype, offset: end, bytes });
            end = end.saturating_add(bytes.next_multiple_of(alignment)).min(u64::MAX / 2);
        }
        let header = match is_gguf {
            true => gguf::header(&metadata, &records, alignment),
            false => safetensors::header(&metadata, &records),
        };
        let start = header.len() as u64;
        if !is_gguf && header.len() > safetensors::LONGEST_PORTABLE_HEADER {
            notes.push(format!(
                "its header of {} is more than the safetensors library reads",
                human::bytes(start)
            ));
        }
        notes.extend(portability_notes(is_gguf, &pieces));
        let offsets = records.iter().map(|record| start + record.offset).collect();
        Ok(Self {
            pieces,
            bytes: start + end,
            notes,
            overflow_remedy: Some("Leave those tensors out, or write safetensors"),
            source,
            header,
            offsets,
        })
    }

    pub fn input_bytes(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.tensor.bytes()).sum()
    }

    /// A line for each kind of change, such as `180 tensors BF16 → Q5_0: rows are not whole blocks`.
    pub fn conversions(&self) -> Vec<String> {
        let mut counts = std::collections::BTreeMap::<_, u64>::new();
        for piece in &self.pieces {
            let change = match piece.filling {
                Filling::Copy(_) => format!("{}, unchanged", piece.from),
                Filling::Round(_) => format!("{} → {}", piece.from, piece.outcome()),
            };
            *counts.entry((piece.note, change)).or_default() += 1;
        }
        let line = |((note, change), count): ((Option<&str>, String), u64)| {
            format!(
                "{} {change}{}",
                counted(count, "tensor"),
                note.map_or(String::new(), |note| format!(": {note}"))
            )
        };
        counts.into_iter().map(line).collect()
    }

    /// Returns what each piece lost.
    pub fn write(&self, output: &Output, control: &Control) -> Result<Vec<Loss>> {
        output.set_len(self.bytes)?;
        output.write_at(0, &self.header)?;
        // Once the file is doomed, the rest is only measured, so that the error can name every tensor.
        let is_doomed = AtomicBool::new(false);
        let fill = |(piece, start): (&Piece, &u64)| {
            let loss = match is_doomed.load(Ordering::Relaxed) {
                true => piece.measure(control)?,
                false => piece
                    .fill(control, |offset, bytes| output.write_at(start + offset, bytes))
                    .about(&piece.name)?,
            };
            is_doomed.fetch_or(
                loss.misfits.nan > 0 || loss.misfits.overflow > 0 && self.overflow_remedy.is_some(),
                Ordering::Relaxed,
            );
            Ok(loss)
        };
        let losses = self.pieces.par_iter().zip(&self.offsets).map(fill).collect::<Result<Vec<_>>>();
        self.verify()?;
        let losses = losses.about(&self.source)?;
        self.refusal(&losses).map_or(control.check(), |cause| bail!("{}: {cause}", self.source))?;
        Ok(losses)
    }

    /// Fails if a file that it reads has changed.
    pub fn verify(&self) -> Result<()> {
        Tensor::verify_all(self.pieces.iter().map(|piece| &piece.tensor))
    }

    /// Why a file with these losses is not written.
    pub fn refusal(&self, losses: &[Loss]) -> Option<String> {
        let list = |count: fn(&Loss) -> u64| {
            let hit = self.pieces.iter().zip(losses).filter(|(_, loss)| count(loss) > 0);
            let hit = hit.map(|(piece, loss)| {
                format!("{} ({} in {})", piece.name, counted(count(loss), "value"), piece.outcome())
            });
            Some(human::some_of(hit, 8)).filter(|list| !list.is_empty())
        };
        let nan =
            list(|loss| loss.misfits.nan).map(|list| format!("NaN has no place in the new type: {list}"));
        nan.or(list(|loss| loss.misfits.overflow)
            .zip(self.overflow_remedy)
            .map(|(list, remedy)| format!("values would overflow: {list}. {remedy}")))
    }
}

fn portability_notes(is_gguf: bool, pieces: &[Piece]) -> Vec<String> {
    let note = |fact: &str, applies: &dyn Fn(&Piece) -> bool| {
        let names = human::some_of(pieces.iter().filter(|piece| applies(piece)).map(|piece| &piece.name), 3);
        (!names.is_empty()).then(|| format!("{fact}: {names}"))
    };
    let is_tenzr = |piece: &Piece| piece.encoding().dtype.is_tenzr_only() || piece.encoding().spread;
    let notes = [
        note("stock ggml refuses names of more than 63 bytes", &|piece| {
            is_gguf && piece.name.len() > GGML_NAME
        }),
        note("stock ggml refuses more than 4 dimensions", &|piece| is_gguf && piece.shape.len() > 4),
        note("only recent readers of GGUF know F8_E4M3", &|piece| {
            is_gguf && piece.encoding().dtype == DType::F8_E4M3
        }),
        note("the Tenzr library reads these, and the safetensors library does not", &is_tenzr),
    ];
    notes.into_iter().flatten().collect()
}
