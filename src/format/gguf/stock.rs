//! Finds what stock ggml would refuse in a GGUF file that this program can read.

use super::ALIGNMENT;
use super::sizes::Declared;
use crate::dtype::DType;
use crate::format::metadata::{Array, Scalar, Value};
use crate::format::{Metadata, listed_under};
use crate::shape;

pub const LONGEST_NAME: usize = 63;
pub const HIGHEST_RANK: usize = 4;

pub(super) fn refused_keys(metadata: &Metadata) -> Vec<String> {
    let nested = metadata.0.iter().filter(|(_, value)| matches!(value, Value::Array(Array::Nested(_))));
    let mut reasons = Vec::new();
    reasons.extend(listed_under("arrays within arrays", nested.map(|(key, _)| &**key)));
    reasons.extend(listed_under("repeated keys", metadata.repeated_keys()));
    if metadata.get("").is_some() {
        reasons.push("an empty key".into());
    }
    let is_valid =
        |value: &Value| matches!(value, Value::Scalar(Scalar::U32, bits) if bits.is_power_of_two());
    if metadata.get(ALIGNMENT).is_some_and(|value| !is_valid(value)) {
        reasons.push(format!("a {ALIGNMENT} that is no u32 power of two"));
    }
    reasons
}

pub(super) fn refused_tensors(declared: &[Declared], alignment: u64) -> Vec<String> {
    let listed = |reason: &str, applies: fn(&Declared) -> bool| {
        listed_under(reason, declared.iter().filter(|tensor| applies(tensor)).map(|tensor| &*tensor.name))
    };
    let reasons = [
        listed(&format!("names of more than {LONGEST_NAME} bytes"), |tensor| {
            tensor.name.as_written().len() > LONGEST_NAME
        }),
        listed(&format!("more than {HIGHEST_RANK} dimensions"), |tensor| tensor.shape.len() > HIGHEST_RANK),
        listed("rows that are not whole blocks", has_partial_rows),
        listed_under(
            "data that does not follow the previous tensor's",
            first_misplaced(declared, alignment).into_iter(),
        ),
    ];
    reasons.into_iter().flatten().collect()
}

fn has_partial_rows(tensor: &Declared) -> bool {
    let (_, columns) = shape::as_table(&tensor.shape);
    DType::from_ggml_id(tensor.type_id).is_some_and(|dtype| !columns.is_multiple_of(dtype.block_len() as u64))
}

/// Returns the first tensor whose offset is not the sum of the padded sizes before it, as ggml requires.
fn first_misplaced(declared: &[Declared], alignment: u64) -> Option<&str> {
    let mut expected = 0u64;
    for tensor in declared {
        if tensor.offset != expected {
            return Some(&tensor.name);
        }
        // An unknown type is reported elsewhere, and without its size the later offsets cannot be checked.
        let bytes = DType::from_ggml_id(tensor.type_id)?.bytes_for(shape::len(&tensor.shape));
        expected = expected.saturating_add(bytes.next_multiple_of(alignment));
    }
    None
}
