//! The safetensors header: a length, then JSON.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::json::JsonString;
use super::metadata::Value;
use super::window::Window;
use super::{Code, Entry, Header, Metadata, Problem, Storage, layout, listed_under};
use crate::codec::Encoding;
use crate::display::human;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::limits;
use crate::shape::{self, Shape};
use crate::source::Source;

pub const METADATA_KEY: &str = "__metadata__";
/// The reference library refuses a longer header.
pub const LONGEST_PORTABLE_HEADER: usize = 100_000_000;

const LENGTH_BYTES: u64 = 8;

/// Returns the offset at which tensor data starts: after the 8-byte length and the header.
pub fn data_start(source: &Source) -> Result<u64> {
    let claimed = Window::new(source, 0).unsigned(LENGTH_BYTES)?;
    if claimed > source.size() - LENGTH_BYTES {
        let claimed = human::grouped(claimed);
        let size = human::grouped(source.size());
        bail!(
            "the file is truncated or corrupt: its header claims {claimed} bytes, but the file ends after {size}"
        );
    }
    if claimed > limits::HEADER_BYTES {
        let limit = human::bytes(limits::HEADER_BYTES);
        bail!("its header of {} is past the limit of {limit}", human::bytes(claimed));
    }
    Ok(LENGTH_BYTES + claimed)
}

pub fn read(source: &Source) -> Result<Header> {
    let data_start = data_start(source)?;
    let mut header = Header::default();
    let padded = header_text(source.bytes(LENGTH_BYTES..data_start, 0)?.into_owned(), &mut header);
    let text = padded.trim_start_matches('\u{feff}').trim_end_matches(['\0', ' ']);
    if text.starts_with("{},") {
        bail!(
            "its header is invalid JSON: safetensors 0.8.0 writes this when it saves no tensors \
             with empty metadata"
        );
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let records = Records { header: &mut header, data_start };
    if let Err(cause) = json.deserialize_map(records).and_then(|()| json.end()) {
        bail!("its safetensors header is not valid: {cause}");
    }
    layout::check(&mut header, data_start..source.size(), 0);

    if text.len() != padded.trim_end_matches(' ').len() {
        header.unloadable.push("a byte-order mark or NULs around its header".into());
    }
    if padded.len() > LONGEST_PORTABLE_HEADER {
        header.unloadable.push(format!("a header of {}", human::bytes(padded.len() as u64)));
    }
    header.unloadable.extend(refused_data(&header));
    Ok(header)
}

fn header_text(bytes: Vec<u8>, header: &mut Header) -> String {
    String::from_utf8(bytes).unwrap_or_else(|invalid| {
        let message = "the header is not valid UTF-8; the bad bytes read as \u{fffd}";
        header.problems.push(Problem::warning(Code::BadText, message.into()));
        header.unloadable.push("a header that is not UTF-8".into());
        String::from_utf8_lossy(invalid.as_bytes()).into()
    })
}

/// Returns the reasons why the reference library would refuse tensors that this program reads.
fn refused_data(header: &Header) -> Vec<String> {
    let listed = |reason: &str, applies: fn(&Entry, Encoding) -> bool| {
        let is_refused =
            |entry: &&Entry| matches!(entry.storage, Storage::RowMajor(encoding) if applies(entry, encoding));
        listed_under(reason, header.entries.iter().filter(is_refused).map(|entry| &*entry.name))
    };
    let mut reasons = Vec::new();
    reasons.extend(listed("types of the Tenzr library", |_, encoding| {
        encoding.dtype.is_tenzr_only() || encoding.spread
    }));
    reasons.extend(listed("values that end inside a byte", |entry, encoding| {
        !entry.elements().is_multiple_of(encoding.block().0 as u64)
    }));
    if header.problems.iter().any(|problem| matches!(problem.code, Code::Gap | Code::TrailingBytes)) {
        reasons.push("bytes that belong to no tensor".into());
    }
    reasons
        .extend(listed_under("empty tensors that lie inside others", stray_empty_tensors(&header.entries)));
    reasons
}

fn stray_empty_tensors(entries: &[Entry]) -> impl Iterator<Item = &str> {
    let has_empty = entries.iter().any(|entry| entry.bytes == 0);
    let filled = entries.iter().filter(|entry| has_empty && entry.bytes > 0);
    let edges: foldhash::HashSet<u64> = filled.flat_map(|entry| [entry.offset, entry.end()]).collect();
    let is_stray =
        move |entry: &&Entry| entry.bytes == 0 && !edges.is_empty() && !edges.contains(&entry.offset);
    entries.iter().filter(is_stray).map(|entry| &*entry.name)
}

/// A visitor that parses the header straight into entries. Unlike a map, it keeps tensors with duplicate names.
struct Records<'a> {
    header: &'a mut Header,
    data_start: u64,
}

#[derive(Deserialize)]
struct Described<'a> {
    #[serde(borrow)]
    dtype: Cow<'a, str>,
    #[serde(deserialize_with = "dimensions")]
    shape: Shape,
    data_offsets: [u64; 2],
}

/// Deserializes a shape. It fails at the limit on rank, without reading the remaining dimensions.
fn dimensions<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Shape, D::Error> {
    struct Dimensions;

    impl<'de> Visitor<'de> for Dimensions {
        type Value = Shape;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list of dimensions")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Shape, A::Error> {
            let mut shape = Shape::new();
            while let Some(dimension) = list.next_element()? {
                if shape.len() == limits::RANK {
                    return Err(de::Error::custom(format!("its rank is past the limit of {}", limits::RANK)));
                }
                shape.push(dimension);
            }
            Ok(shape)
        }
    }

    deserializer.deserialize_seq(Dimensions)
}

fn past_the_limit<E: de::Error>(limit: u64, things: &str) -> E {
    E::custom(format!("it has more than the limit of {} {things}", human::grouped(limit)))
}

impl<'de> Visitor<'de> for Records<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        let mut json_allowance = limits::METADATA_JSON_BYTES;
        let mut metadata_count = 0;
        while let Some(JsonString(name)) = map.next_key()? {
            if &*name == METADATA_KEY {
                metadata_count += 1;
                map.next_value_seed(MetadataSeed {
                    metadata: &mut self.header.metadata,
                    json_allowance: &mut json_allowance,
                })?;
                continue;
            }
            if self.header.entries.len() as u64 == limits::TENSORS {
                return Err(past_the_limit(limits::TENSORS, "tensors"));
            }
            let named = |cause: &dyn fmt::Display| de::Error::custom(format!("tensor {name}: {cause}"));
            let described: Described = map.next_value().map_err(|cause| named(&cause))?;
            let elements = shape::checked_len(&described.shape).map_err(|cause| named(&cause))?;
            self.add(&name, described, elements);
        }
        if metadata_count > 1 {
            self.header.unloadable.push(format!("having {METADATA_KEY} twice"));
        }
        if json_allowance < limits::METADATA_JSON_BYTES {
            self.header.unloadable.push("metadata values that are not strings".into());
        }
        Ok(())
    }
}

impl Records<'_> {
    fn add(&mut self, name: &str, described: Described, elements: u64) {
        let Described { dtype: type_name, shape, data_offsets: [begin, end] } = described;
        let bytes = end.saturating_sub(begin);
        let offset = self.data_start.saturating_add(begin);
        let Some(dtype) = DType::named(&type_name).filter(|dtype| !dtype.is_block()) else {
            let mut entry = Entry::new(name.into(), shape, Storage::unknown(&type_name), offset, bytes);
            let cause = format!("its type {type_name} is not one that this version knows");
            self.header.problems.push(entry.spoil(Code::UnknownType, cause));
            return self.header.entries.push(entry);
        };
        let spread = dtype.is_sub_byte() && bytes == elements && elements > 0;
        let encoding = Encoding { dtype, spread, big_endian: false };
        let mut entry = Entry::new(name.into(), shape, Storage::RowMajor(encoding), offset, bytes);
        let needed = encoding.bytes_for(elements);
        if end.checked_sub(begin) != Some(needed) {
            let shape = human::shape(&entry.shape);
            let cause = format!(
                "{dtype} of shape {shape} takes {needed} bytes, but its offsets are {begin} and {end}"
            );
            self.header.problems.push(entry.spoil(Code::SizeMismatch, cause));
        }
        self.header.entries.push(entry);
    }
}

/// Reads the value of `__metadata__`, which may be null.
struct MetadataSeed<'a> {
    metadata: &'a mut Metadata,
    /// How many more bytes may be parsed as JSON. Parsed JSON can take a hundred times the size of its text.
    json_allowance: &'a mut usize,
}

impl<'de> DeserializeSeed<'de> for MetadataSeed<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for MetadataSeed<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of metadata")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((key, raw)) = map.next_entry::<String, &RawValue>()? {
            if self.metadata.0.len() as u64 == limits::METADATA_KEYS {
                return Err(past_the_limit(limits::METADATA_KEYS, "keys"));
            }
            let text = raw.get();
            let is_string = text.starts_with('"');
            let value = if is_string || text.len() <= *self.json_allowance {
                Value::from_json(serde_json::from_str(text).map_err(de::Error::custom)?)
            } else {
                Value::Text(text.into())
            };
            if !is_string {
                // A value that stays text still costs one byte, so that the caller can tell that a non-string was
                // seen.
                let spent = if matches!(value, Value::Json(_)) { text.len() } else { 1 };
                *self.json_allowance = self.json_allowance.saturating_sub(spent);
            }
            self.metadata.0.push((key.into(), value));
        }
        Ok(())
    }
}
