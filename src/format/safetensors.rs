//! The safetensors header: a length, then JSON.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};

use super::metadata::Value;
use super::{Code, Entry, Header, Metadata, Problem, Record, Storage, layout};
use crate::codec::Encoding;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::shape::{self, Shape};
use crate::source::Source;
use crate::{human, limits};

pub const METADATA_KEY: &str = "__metadata__";
/// The reference library refuses a longer header.
pub const LONGEST_PORTABLE_HEADER: usize = 100_000_000;

pub fn read(source: &Source) -> Result<Header> {
    let claimed = source.bytes(0..8, 0)?.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
    if claimed > source.size() - 8 {
        let (claimed, size) = (human::grouped(claimed), human::grouped(source.size()));
        bail!(
            "the file is truncated or corrupt: its header claims {claimed} bytes, but the file ends \
             after {size}"
        );
    } else if claimed > limits::HEADER_BYTES {
        bail!(
            "its header of {} is past the limit of {}",
            human::bytes(claimed),
            human::bytes(limits::HEADER_BYTES)
        );
    }
    let data_start = 8 + claimed;
    let mut header = Header::default();
    let text = String::from_utf8(source.bytes(8..data_start, 0)?.into_owned()).unwrap_or_else(|invalid| {
        let message = "the header is not valid UTF-8; the bad bytes read as \u{fffd}";
        header.problems.push(Problem::warning(Code::BadText, message.into()));
        String::from_utf8_lossy(invalid.as_bytes()).into()
    });
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\0', ' ']);
    if text.starts_with("{},") {
        bail!(
            "its header is invalid JSON: safetensors 0.8.0 writes this when it saves no tensors \
             with empty metadata"
        );
    }
    let mut json = serde_json::Deserializer::from_str(text);
    if let Err(cause) =
        json.deserialize_map(Records { header: &mut header, data_start }).and_then(|()| json.end())
    {
        bail!("its safetensors header is not valid: {cause}");
    }
    layout::check(&mut header, data_start..source.size(), 0);
    Ok(header)
}

/// Parses straight into entries, which also keeps both of two tensors with one name.
struct Records<'a> {
    header: &'a mut Header,
    data_start: u64,
}

#[derive(Deserialize)]
struct Described<'a> {
    #[serde(borrow)]
    dtype: Cow<'a, str>,
    shape: Shape,
    data_offsets: [u64; 2],
}

impl<'de> Visitor<'de> for Records<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key::<Box<str>>()? {
            if &*name == METADATA_KEY {
                self.header.metadata.0.extend(map.next_value::<Option<Metadata>>()?.unwrap_or_default().0);
            } else if self.header.entries.len() as u64 == limits::TENSORS {
                return Err(de::Error::custom(format!(
                    "it has more than the limit of {} tensors",
                    limits::TENSORS
                )));
            } else {
                let named = |cause: &dyn fmt::Display| de::Error::custom(format!("tensor {name}: {cause}"));
                let described: Described = map.next_value().map_err(|cause| named(&cause))?;
                let elements = shape::checked_len(&described.shape).map_err(|cause| named(&cause))?;
                self.add(name, described, elements);
            }
        }
        Ok(())
    }
}

impl Records<'_> {
    fn add(
        &mut self,
        name: Box<str>,
        Described { dtype, shape, data_offsets: [begin, end] }: Described,
        elements: u64,
    ) {
        let bytes = end.saturating_sub(begin);
        let encoding = DType::named(&dtype).filter(|dtype| !dtype.is_block()).map(|dtype| {
            let spread = dtype.is_sub_byte() && bytes == elements;
            Encoding { dtype, spread, big_endian: false }
        });
        let storage = encoding.map_or_else(|| Storage::Unknown(dtype.as_ref().into()), Storage::RowMajor);
        let mut entry = Entry::new(name.into(), shape, storage, self.data_start.saturating_add(begin), bytes);
        self.header.problems.extend(match encoding.map(|encoding| encoding.bytes_for(elements)) {
            None => Some(
                entry
                    .spoil(Code::UnknownType, format!("its type {dtype} is not one that this version knows")),
            ),
            Some(needed) if end.checked_sub(begin) != Some(needed) => {
                let shape = human::shape(&entry.shape);
                Some(entry.spoil(
                    Code::SizeMismatch,
                    format!(
                        "{dtype} of shape {shape} takes {needed} bytes, but its offsets are {begin} and {end}"
                    ),
                ))
            }
            Some(_) => None,
        });
        self.header.entries.push(entry);
    }
}

impl<'de> Deserialize<'de> for Metadata {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Metadata {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of metadata")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<String, _>()? {
            if self.0.len() as u64 == limits::METADATA_KEYS {
                return Err(de::Error::custom(format!(
                    "it has more than the limit of {} keys",
                    limits::METADATA_KEYS
                )));
            }
            self.0.push((key.into(), Value::from_json(value)));
        }
        Ok(self)
    }
}

/// The bytes before the data, padded so that the data is aligned. Every metadata value is written as text.
pub fn header(metadata: &Metadata, records: &[Record]) -> Vec<u8> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let pairs =
        metadata.distinct().map(|(key, value)| format!("{}:{}", quoted(key), quoted(&value.to_string())));
    let metadata =
        (!metadata.0.is_empty()).then(|| format!("\"{METADATA_KEY}\":{{{}}}", human::joined(pairs, ",")));
    let tensors = records.iter().map(|Record { name, shape, dtype, offset, bytes }| {
        let (name, shape, end) = (quoted(name), human::joined(*shape, ","), offset + bytes);
        format!(r#"{name}:{{"dtype":"{dtype}","shape":[{shape}],"data_offsets":[{offset},{end}]}}"#)
    });
    let mut json = format!("{{{}}}", human::joined(metadata.into_iter().chain(tensors), ",")).into_bytes();
    json.resize(json.len().next_multiple_of(8), b' ');
    [&(json.len() as u64).to_le_bytes(), &json[..]].concat()
}
