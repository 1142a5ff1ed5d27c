//! Reads the keys and tensor records of a GGUF file.

use foldhash::HashMap;

use super::cursor::HeaderCursor;
use super::sizes::{self, Declared};
use super::{ALIGNMENT, DEFAULT_ALIGNMENT, ORIGINAL_SHAPE, stock};
use crate::display::human;
use crate::error::{About, Result, bail};
use crate::format::metadata::Value;
use crate::format::{Code, Header, Name, Problem, layout};
use crate::limits;
use crate::shape::{self, Shape};
use crate::source::Source;

const MAGIC_BYTES: u64 = 4;
/// The fewest bytes in which a key and a tensor can be recorded.
const SHORTEST_KEY: u64 = 9;
const SHORTEST_RECORD: u64 = 20;

pub fn read(source: &Source) -> Result<Header> {
    let mut cursor = HeaderCursor::new(source, MAGIC_BYTES);
    let mut header = Header::default();
    read_version(&mut cursor, &mut header)?;
    let tensors = cursor.length()?;
    let keys = cursor.length()?;
    check_count(&cursor, tensors, "tensor", SHORTEST_RECORD, limits::TENSORS)?;
    check_count(&cursor, keys, "key", SHORTEST_KEY, limits::METADATA_KEYS)?;
    for _ in 0..keys {
        let key = Name::from_bytes(cursor.text()?);
        let value = cursor.value().about(format_args!("key {key}"))?;
        header.metadata.0.push((key, value));
    }
    let declared = (0..tensors).map(|_| record(&mut cursor)).collect::<Result<Vec<_>>>()?;

    let alignment = alignment(&mut header);
    header.unloadable.extend(stock::refused_keys(&header.metadata));
    header.unloadable.extend(stock::refused_tensors(&declared, alignment));
    let data = cursor.window.position().next_multiple_of(alignment)..source.size();
    sizes::resolve(&mut header, declared, &data, alignment, cursor.big_endian);
    layout::check(&mut header, data, alignment - 1);
    restore_original_shapes(&mut header);
    Ok(header)
}

/// Reads the version, which also reveals the byte order and decides how wide lengths are.
fn read_version(cursor: &mut HeaderCursor, header: &mut Header) -> Result<()> {
    let mut version = cursor.u32()?;
    if version & 0xffff == 0 {
        cursor.big_endian = true;
        version = version.swap_bytes();
    }
    if !(1..=3).contains(&version) {
        bail!("this is GGUF version {version}; versions 1 to 3 are known");
    }
    header.version = format!("v{version}");
    if version == 1 {
        cursor.length_bytes = 4;
        header.unloadable.push("being version 1".into());
    }
    if cursor.big_endian {
        header.is_big_endian = true;
        header.version.push_str(", big-endian");
        header.unloadable.push("being big-endian, unless the machine is too".into());
    }
    Ok(())
}

fn check_count(cursor: &HeaderCursor, count: u64, noun: &str, least_bytes: u64, limit: u64) -> Result<()> {
    let counted = human::counted(count, noun);
    cursor.window.expect(count, least_bytes).about(format_args!("it claims {counted}"))?;
    if count > limit {
        bail!("it has {counted}, past the limit of {}", human::grouped(limit));
    }
    Ok(())
}

fn record(cursor: &mut HeaderCursor) -> Result<Declared> {
    let name = Name::from_bytes(cursor.text()?);
    let mut fields = || -> Result<_> {
        let rank = cursor.u32()?;
        if rank as usize > limits::RANK {
            bail!("its rank of {rank} is past the limit of {}", limits::RANK);
        }
        let mut shape = (0..rank).map(|_| cursor.length()).collect::<Result<Shape>>()?;
        shape.reverse();
        shape::checked_len(&shape)?;
        Ok((shape, cursor.u32()?, cursor.unsigned(8)?))
    };
    let (shape, type_id, offset) = fields().about(format_args!("tensor {name}"))?;
    Ok(Declared { name, shape, type_id, offset })
}

fn alignment(header: &mut Header) -> u64 {
    let Some(value) = header.metadata.get(ALIGNMENT) else { return DEFAULT_ALIGNMENT };
    let is_valid = |&alignment: &u64| {
        (1..=u32::MAX.into()).contains(&alignment)
            && (alignment.is_power_of_two() || alignment.is_multiple_of(8))
    };
    value.as_u64().filter(is_valid).unwrap_or_else(|| {
        let message =
            format!("{ALIGNMENT} is {}, which is not valid; {DEFAULT_ALIGNMENT} is used", value.preview(40));
        header.problems.push(Problem::warning(Code::BadAlignment, message));
        DEFAULT_ALIGNMENT
    })
}

fn restore_original_shapes(header: &mut Header) {
    let mut originals: HashMap<&str, Shape> = HashMap::default();
    for (key, value) in &header.metadata.0 {
        if let Some(name) = key.strip_prefix(ORIGINAL_SHAPE)
            && let Some(shape) = as_shape(value)
        {
            originals.insert(name, shape);
        }
    }
    for entry in &mut header.entries {
        if let Some(shape) = originals.get(&*entry.name)
            && shape::checked_len(shape) == Ok(entry.elements())
        {
            entry.shape = shape.clone();
        }
    }
}

/// Reads an array of dimensions. It stops one past the limit on rank, which is enough for the shape to be refused.
fn as_shape(value: &Value) -> Option<Shape> {
    value.as_array()?.iter().take(limits::RANK + 1).map(|dim| dim.as_u64()).collect()
}
