//! Text and npy files as checkpoints of one tensor.

use std::sync::Arc;

use super::{Checkpoint, File};
use crate::codec::{self, Element, Encoding, Number, Overflow};
use crate::dtype::DType;
use crate::error::{About, Result, bail};
use crate::format::text::{self, Expected};
use crate::format::{Code, Entry, Format, Name, Problem, Storage};
use crate::shape::{self, Shape};
use crate::source::Source;

pub(super) fn tensor_name(file_name: &str) -> Name {
    file_name.rsplit_once('.').map_or(file_name, |(stem, _)| stem).into()
}

impl Checkpoint {
    /// This text dump read again, now that the tensor that it should match is known. `None` if that changes
    /// nothing.
    pub fn reread_like(&self, partner: &Entry) -> Result<Option<Self>> {
        let (Format::Text, [own], [text, ..]) = (self.format, &self.entries[..], &self.side_files[..]) else {
            return Ok(None);
        };
        let is_narrow = |entry: &Entry| {
            entry.dtype().is_none_or(|dtype| codec::Precision::of(dtype) == codec::Precision::Single)
        };
        if own.fault.is_none() && own.elements() == partner.elements() && is_narrow(own) && is_narrow(partner)
        {
            return Ok(None);
        }
        let mut again = Self::empty(self.title.clone(), self.address(), self.options());
        (again.format, again.files) =
            (Format::Text, vec![File { name: self.files[0].name.clone(), source: text.clone() }]);
        let dtype = Some(partner.dtype().unwrap_or(DType::F32));
        again.settle_dump(Expected { count: Some(partner.elements()), dtype }).about(text)?;
        Ok(Some(again))
    }

    /// Parses a text dump, and applies `--shape` and `--dtype` to either kind.
    pub(super) fn settle_dump(&mut self, expected: Expected) -> Result<()> {
        let (shape, dtype) = (self.options().shape.clone(), self.options().dtype);
        if self.format == Format::Text {
            // A narrow type is rounded from F64, so that the text is rounded as good as once.
            let reading = dtype.map(|dtype| {
                if codec::Precision::of(dtype) == codec::Precision::Single && dtype != DType::F32 {
                    DType::F64
                } else {
                    dtype
                }
            });
            let count = shape.as_deref().map(shape::len).or(expected.count);
            let dump =
                text::read(&self.files[0].source, Expected { count, dtype: reading.or(expected.dtype) })?;
            self.corner_of = dump.corner_of;
            self.hold(dump.shape, dump.dtype, dump.bytes);
            if let Some(doubt) = dump.doubt {
                let problem = Problem::error(Code::AmbiguousDump, doubt.to_string());
                self.entries[0].fault = Some(Arc::new(problem.clone()));
                self.problems.push(problem);
            }
        }
        let is_column_major = matches!(self.entries[0].storage, Storage::Strided(..));
        let current = self.entries[0].dtype();
        if let Some(dtype) = dtype
            .filter(|&dtype| Some(dtype) != current)
            .or(current.filter(|_| is_column_major && shape.is_some()))
        {
            self.convert(dtype)?;
        }
        if let Some(shape) = shape {
            self.entries[0].shape = text::fitted(&self.entries[0].shape, &shape)?;
        }
        Ok(())
    }

    fn convert(&mut self, dtype: DType) -> Result<()> {
        if dtype.is_block() {
            bail!("--dtype takes a plain type; use cast to make {dtype}");
        }
        let tensor = self.tensor(0)?;
        let mut bytes = Vec::new();
        tensor.runs(0..tensor.len(), |start, values: &[Number]| {
            let end = bytes.len();
            bytes.resize(end + dtype.bytes_for(values.len() as u64) as usize, 0);
            let encode = |values: &[Number], out: &mut [u8]| {
                codec::encode(Encoding::from(dtype), values, Overflow::Saturate, out)
            };
            let is_fraction = |value: &Number| dtype.is_integral() && value.to_f64().fract() != 0.0;
            let misfits = encode(values, &mut bytes[end..]) != Default::default();
            let is_misfit = |value: &Number| {
                misfits && encode(&[*value], &mut [0; 8][..dtype.bytes_for(1) as usize]) != Default::default()
            };
            match (start + 1..).zip(values).find(|(_, value)| is_fraction(value) || is_misfit(value)) {
                Some((number, value)) => bail!("value {number} is {value}, which {dtype} cannot hold"),
                None => Ok(()),
            }
        })?;
        self.hold(tensor.shape().into(), dtype, bytes);
        Ok(())
    }

    /// Replaces the file by values in memory.
    fn hold(&mut self, shape: Shape, dtype: DType, bytes: Vec<u8>) {
        let file = &mut self.files[0];
        self.entries = vec![Entry::new(
            tensor_name(&file.name),
            shape,
            Storage::RowMajor(dtype.into()),
            0,
            bytes.len() as u64,
        )];
        let values = Arc::new(Source::memory(file.source.to_string(), bytes));
        self.side_files.push(std::mem::replace(&mut file.source, values));
    }
}
