//! Text and npy files as checkpoints of one tensor.

use std::sync::Arc;

use super::{Checkpoint, File};
use crate::codec::{self, Element, Encoding, Number, Overflow, Precision, Unrepresentable};
use crate::compute::control::Control;
use crate::dtype::DType;
use crate::error::{About, Result, bail};
use crate::format::text::{self, Expected};
use crate::format::{Code, Entry, Format, Name, Problem, Storage};
use crate::shape;
use crate::source::Source;
use crate::tensor::{Compute, LEAF, Tensor};

pub(super) fn tensor_name(file_name: &str) -> Name {
    file_name.rsplit_once('.').map_or(file_name, |(stem, _)| stem).into()
}

impl Checkpoint {
    /// Parses this text dump again, expecting the length and type of `partner`. Returns `None` if that would change
    /// nothing.
    pub fn reread_like(&self, partner: &Entry) -> Result<Option<Self>> {
        let (Format::Text, [own], [text, ..]) = (self.format, &self.entries[..], &self.side_files[..]) else {
            return Ok(None);
        };
        let is_narrow =
            |entry: &Entry| entry.dtype().is_none_or(|dtype| Precision::of(dtype) == Precision::Single);
        if own.fault.is_none() && own.elements() == partner.elements() && is_narrow(own) && is_narrow(partner)
        {
            return Ok(None);
        }
        let mut again = Self::empty(self.title.clone(), self.address(), self.options());
        again.format = Format::Text;
        again.files = vec![File { source: text.clone(), ..self.files[0].clone() }];
        let dtype = Some(partner.dtype().unwrap_or(DType::F32));
        again.settle_dump(Expected { count: Some(partner.elements()), dtype }).about(text)?;
        Ok(Some(again))
    }

    /// Parses a text dump, and gives either kind the shape and type that were asked for.
    pub(super) fn settle_dump(&mut self, expected: Expected) -> Result<()> {
        if self.format == Format::Text {
            self.parse_text(expected)?;
        }
        // In a folder, such an array is one problem among others. Alone, it leaves nothing to show.
        if let Some(fault) = self.entries[0].fault.as_ref().filter(|fault| fault.code == Code::UnknownType) {
            bail!("{}", fault.message);
        }
        if let Some(dtype) = self.options().dtype
            && Some(dtype) != self.entries[0].dtype()
        {
            let rounded = rounded(self.tensor(0)?, dtype)?;
            self.entries[0].storage = Storage::Computed(rounded.into());
        }
        if let Some(shape) = &self.options().shape {
            let shape = text::fitted(&self.entries[0].shape, shape)?;
            if matches!(self.entries[0].storage, Storage::Strided(..) | Storage::Computed(_)) {
                self.entries[0].storage = Storage::Computed(self.tensor(0)?.reshaped(&shape).into());
            }
            self.entries[0].shape = shape;
        }
        Ok(())
    }

    /// Replaces the file by its values, in memory.
    fn parse_text(&mut self, expected: Expected) -> Result<()> {
        let options = self.options();
        // A narrow type is parsed as F64 first, which makes an error from rounding twice negligible.
        let is_narrow = |dtype| Precision::of(dtype) == Precision::Single && dtype != DType::F32;
        let asked = options.dtype.map(|dtype| if is_narrow(dtype) { DType::F64 } else { dtype });
        let count = options.shape.as_deref().map(shape::len).or(expected.count);
        let file = &mut self.files[0];
        let dump = text::read(&file.source, Expected { count, dtype: asked.or(expected.dtype) })?;

        let storage = Storage::RowMajor(dump.dtype.into());
        let mut entry = Entry::new(tensor_name(&file.name), dump.shape, storage, 0, dump.bytes.len() as u64);
        if let Some(doubt) = dump.doubt {
            let problem = Problem::error(Code::AmbiguousDump, doubt.to_string());
            entry.fault = Some(Arc::new(problem.clone()));
            self.problems.push(problem);
        }
        let values = Arc::new(Source::memory(file.source.to_string(), dump.bytes));
        self.side_files.push(std::mem::replace(&mut file.source, values));
        self.entries = vec![entry];
        self.corner_of = dump.corner_of;
        Ok(())
    }
}

/// A dump's values, rounded to another type as they are read.
struct Rounded {
    values: Tensor,
    dtype: DType,
}

/// Returns a view of `values` rounded to `dtype`. Fails on the first value that `dtype` cannot hold.
fn rounded(values: Tensor, dtype: DType) -> Result<Tensor> {
    if dtype.is_block() {
        bail!("a dump can only be read as a plain type; a cast makes {dtype}");
    }
    let rounded = Rounded { values: values.clone(), dtype };
    let leaf = |range| {
        let mut found = None;
        values.scan(range, |start, run: &[Number]| {
            if found.is_none() && !rounded.holds(run) {
                found = (start..).zip(run.iter().copied()).find(|&(_, value)| !rounded.holds(&[value]));
            }
            Ok(())
        })?;
        Ok(found)
    };
    if let Some((position, value)) = values.fold(LEAF, &Control::current(), leaf, Option::or)? {
        bail!("value {} is {value}, which {dtype} cannot hold", position + 1);
    }
    Ok(Tensor::computed(values.shape(), dtype, values.bytes(), rounded))
}

impl Rounded {
    /// Returns an encoding in which values never share a byte, so that any range of them can be converted.
    fn encoding(&self) -> Encoding {
        Encoding { dtype: self.dtype, big_endian: false, spread: self.dtype.is_sub_byte() }
    }

    fn encode(&self, values: &[Number]) -> (Vec<u8>, Unrepresentable) {
        let encoding = self.encoding();
        let mut bytes = vec![0; encoding.bytes_for(values.len() as u64) as usize];
        let unrepresentable = codec::encode(encoding, values, Overflow::Saturate, &mut bytes);
        (bytes, unrepresentable)
    }

    fn holds(&self, values: &[Number]) -> bool {
        let loses_fraction =
            self.dtype.is_integral() && values.iter().any(|value| value.to_f64().fract() != 0.0);
        !loses_fraction && self.encode(values).1 == Unrepresentable::default()
    }

    fn read_as<T: Element>(&self, start: u64, out: &mut [T]) -> Result<()> {
        let (bytes, _) = self.encode(&self.values.values(start, out.len())?);
        T::decode(self.encoding(), &bytes, out);
        Ok(())
    }
}

impl Compute for Rounded {
    fn read(&self, start: u64, out: &mut [f32]) -> Result<()> {
        self.read_as(start, out)
    }

    fn read_exact(&self, start: u64, out: &mut [Number]) -> Result<()> {
        self.read_as(start, out)
    }

    fn inputs(&self) -> Vec<&Tensor> {
        vec![&self.values]
    }
}
