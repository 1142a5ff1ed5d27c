//! One `TensorProto`, whose values may be raw bytes, a list of numbers, or a range of another file.

use crate::codec::Encoding;
use crate::display::human;
use crate::dtype::DType;
use crate::error::{About, Result, bail};
use crate::format::metadata::Array;
use crate::format::protobuf::{Message, WireValue};
use crate::format::{Code, Entry, Name, Storage, quotable};
use crate::limits;
use crate::shape::{self, Shape};
use crate::source::Source;

const DIMS: u64 = 1;
const DATA_TYPE: u64 = 2;
const FLOAT_DATA: u64 = 4;
const INT32_DATA: u64 = 5;
const STRING_DATA: u64 = 6;
const INT64_DATA: u64 = 7;
const NAME: u64 = 8;
const RAW_DATA: u64 = 9;
const DOUBLE_DATA: u64 = 10;
const UINT64_DATA: u64 = 11;
const EXTERNAL_DATA: u64 = 13;
const DATA_LOCATION: u64 = 14;

const STRING: u64 = 8;
/// This type is read as pairs of F64, along an extra last dimension.
const COMPLEX128: u64 = 15;

fn dtype_of(data_type: u64) -> Option<DType> {
    Some(match data_type {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::BOOL,
        10 => DType::F16,
        11 | COMPLEX128 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        14 => DType::C64,
        16 => DType::BF16,
        17 => DType::F8_E4M3,
        18 => DType::F8_E4M3FNUZ,
        19 => DType::F8_E5M2,
        20 => DType::F8_E5M2FNUZ,
        21 => DType::U4,
        22 => DType::I4,
        23 => DType::F4,
        24 => DType::F8_E8M0,
        25 => DType::U2,
        26 => DType::I2,
        27 => DType::F6_E2M3,
        28 => DType::F6_E3M2,
        _ => return None,
    })
}

pub(super) enum InlineValues {
    /// A tensor, and the path of the external file that holds its values, if any.
    Numbers(Box<Entry>, Option<String>),
    /// A tensor of strings, which becomes metadata: its name, its strings and its size in bytes.
    Texts(Name, Array, u64),
}

pub(super) struct Initializer<'a> {
    pub name: String,
    message: Message<'a>,
    shape: Shape,
    data_type: u64,
    /// The field with the values, if it stores them as plain bytes that can be read in place.
    in_place: Option<Message<'a>>,
    /// How many fields hold values.
    value_fields: u64,
    is_external: bool,
    location: String,
    external_offset: Option<u64>,
    external_length: Option<u64>,
}

impl<'a> Initializer<'a> {
    pub fn read(message: &Message<'a>) -> Result<Self> {
        let mut own = Self {
            name: String::new(),
            message: message.clone(),
            shape: Shape::new(),
            data_type: 0,
            in_place: None,
            value_fields: 0,
            is_external: false,
            location: String::new(),
            external_offset: None,
            external_length: None,
        };
        let mut fields = message.reader();
        while let Some(field) = fields.field()? {
            match field {
                (DIMS, WireValue::Number(len)) => own.add_dimension(len)?,
                (DIMS, WireValue::Bytes(list)) => {
                    let mut list = list.reader();
                    while let Some(len) = list.packed_number()? {
                        own.add_dimension(len)?;
                    }
                }
                (DATA_TYPE, WireValue::Number(data_type)) => own.data_type = data_type,
                (NAME, WireValue::Bytes(name)) => own.name = name.text()?,
                (RAW_DATA | FLOAT_DATA | DOUBLE_DATA, WireValue::Bytes(bytes) | WireValue::Fixed(bytes)) => {
                    own.in_place = Some(bytes);
                    own.value_fields += 1;
                }
                (INT32_DATA | INT64_DATA | UINT64_DATA, _) => own.value_fields += 1,
                (EXTERNAL_DATA, WireValue::Bytes(pair)) => own.add_external_key(&pair)?,
                (DATA_LOCATION, WireValue::Number(place)) => own.is_external = place == 1,
                _ => {}
            }
        }
        if own.data_type == COMPLEX128 {
            own.shape.push(2);
        }
        shape::checked_len(&own.shape).about(quotable(&own.name))?;
        Ok(own)
    }

    fn add_dimension(&mut self, len: u64) -> Result<()> {
        if self.shape.len() == limits::RANK {
            bail!("the rank of an initializer is past the limit of {}", limits::RANK);
        }
        self.shape.push(len);
        Ok(())
    }

    fn add_external_key(&mut self, pair: &Message) -> Result<()> {
        let value = super::text_field(pair, 2)?;
        // An invalid number becomes `u64::MAX`, which lies past the end of any file.
        let number = Some(value.trim().parse().unwrap_or(u64::MAX));
        match &*super::text_field(pair, 1)? {
            "location" => self.location = value,
            "offset" => self.external_offset = number,
            "length" => self.external_length = number,
            _ => {}
        }
        Ok(())
    }

    /// Returns the initializer as an entry or as strings. Values not stored as plain bytes are decoded into at most
    /// `room` bytes.
    pub fn values(self, room: u64) -> Result<InlineValues> {
        if self.data_type == STRING {
            return self.texts(room);
        }
        let mut entry =
            Entry::new(self.name.as_str().into(), self.shape.clone(), Storage::unknown("UNKNOWN"), 0, 0);
        let Some(dtype) = dtype_of(self.data_type) else {
            entry.spoil(
                Code::UnknownType,
                format!("its type {} is not one that this version knows", self.data_type),
            );
            return Ok(InlineValues::Numbers(entry.into(), None));
        };
        let mut encoding = Encoding::from(dtype);
        let needed = dtype.bytes_for(entry.elements());
        match &self.in_place {
            _ if self.is_external => {
                entry.offset = self.external_offset.unwrap_or(0);
                entry.bytes = self.external_length.unwrap_or(needed);
            }
            Some(bytes) if self.value_fields == 1 => {
                (entry.offset, entry.bytes) = (bytes.range.start, bytes.size())
            }
            _ => {
                // A list has a number for each value of 6 bits, and for each byte of narrower ones.
                encoding.spread = dtype.bits() == 6;
                let width = if dtype.is_sub_byte() { 1 } else { dtype.block_bytes() };
                let decoded = self.decoded(width, room).about(quotable(&self.name))?;
                entry.bytes = decoded.len() as u64;
                entry.within = Some(Source::memory(&*self.name, decoded).into());
            }
        }
        entry.storage = Storage::RowMajor(encoding);
        let needed = encoding.bytes_for(entry.elements());
        if entry.bytes != needed {
            let (shape, found) = (human::shape(&entry.shape), entry.bytes);
            entry.spoil(
                Code::SizeMismatch,
                format!("{dtype} of shape {shape} takes {needed} bytes, but it has {found}"),
            );
        }
        Ok(InlineValues::Numbers(entry.into(), self.is_external.then_some(self.location)))
    }

    /// Concatenates all value fields into plain bytes, writing `width` bytes for each varint.
    fn decoded(&self, width: usize, room: u64) -> Result<Vec<u8>> {
        let mut decoded = Vec::new();
        let mut add = |bytes: &[u8]| {
            if (decoded.len() + bytes.len()) as u64 > room {
                bail!(
                    "its lists of numbers are past the limit of {}",
                    human::bytes(limits::ONNX_DECODED_BYTES)
                );
            }
            decoded.extend_from_slice(bytes);
            Ok(())
        };
        let mut fields = self.message.reader();
        while let Some(field) = fields.field()? {
            match field {
                (RAW_DATA | FLOAT_DATA | DOUBLE_DATA, WireValue::Bytes(bytes) | WireValue::Fixed(bytes)) => {
                    add(&bytes.bytes()?)?
                }
                (INT32_DATA | INT64_DATA | UINT64_DATA, WireValue::Number(number)) => {
                    add(&number.to_le_bytes()[..width])?
                }
                (INT32_DATA | INT64_DATA | UINT64_DATA, WireValue::Bytes(list)) => {
                    let mut list = list.reader();
                    while let Some(number) = list.packed_number()? {
                        add(&number.to_le_bytes()[..width])?;
                    }
                }
                _ => {}
            }
        }
        Ok(decoded)
    }

    fn texts(self, room: u64) -> Result<InlineValues> {
        if self.message.size() > room.min(limits::HEADER_BYTES) {
            bail!(
                "{}: its strings are past the limit of {}",
                quotable(&self.name),
                human::bytes(limits::HEADER_BYTES)
            );
        }
        let mut joined = Vec::new();
        let mut ends = Vec::new();
        let mut fields = self.message.reader();
        while let Some(field) = fields.field()? {
            if let (STRING_DATA, WireValue::Bytes(text)) = field {
                joined.extend_from_slice(&text.bytes()?);
                ends.push(joined.len() as u32);
            }
        }
        Ok(InlineValues::Texts(self.name.into(), Array::Texts { joined, ends }, self.message.size()))
    }
}
