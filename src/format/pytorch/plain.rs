//! Python's plain values as metadata: numbers, text, flat lists, and calls such as `torch.device("cpu")`.

use super::arrays::{self, Data};
use super::budget::{TextBudget, VISIT};
use super::{Contents, tensors};
use crate::codec::Number;
use crate::display::human;
use crate::dtype::DType;
use crate::error::Result;
use crate::format::entry::escaped_text;
use crate::format::metadata::{self, Array, Scalar};
use crate::format::pickle::{Call, Heap, Object, Value};

/// Classes that are plain containers, of which only the contents matter.
pub(super) const CONTAINERS: &[&str] = &[
    "builtins.dict",
    "builtins.frozenset",
    "builtins.list",
    "builtins.set",
    "builtins.tuple",
    "collections.Counter",
    "collections.OrderedDict",
    "collections.defaultdict",
    "collections.deque",
    "torch.Size",
];

/// Longer bytes are shown by their length alone.
const LONGEST_BYTES: u64 = 1 << 10;

/// Returns the class of an instance, and the arguments that it is made from.
pub(super) fn class_and_arguments<'a>(heap: &'a Heap, call: &Call) -> (&'a str, &'a [Value]) {
    let arguments = heap.sequence(call.arguments).unwrap_or_default();
    let (class, arguments) = match (heap.global(call.callee), arguments) {
        (Some("copyreg._reconstructor"), [class, _base, Value::None]) => (*class, &[][..]),
        (Some("copyreg._reconstructor"), [class, _base, rest @ ..]) => (*class, rest),
        (Some("copyreg.__newobj__"), [class, rest @ ..]) => (*class, rest),
        _ => (call.callee, arguments),
    };
    // The older format wraps a module's class as `("module", class, file, source)`.
    let class = match heap.object(class) {
        Some(&Object::Persistent(id)) => heap.sequence(id).and_then(|id| id.get(1).copied()).unwrap_or(class),
        _ => class,
    };
    (heap.global(class).unwrap_or("object"), arguments)
}

fn text(text: impl Into<String>) -> metadata::Value {
    metadata::Value::Text(text.into().into())
}

/// Converts a scalar, string or `bytes` value to metadata. Returns `None` for anything else, such as a container.
pub(super) fn single(
    contents: &Contents,
    value: Value,
    budget: &mut TextBudget,
) -> Result<Option<metadata::Value>> {
    budget.spend(VISIT)?;
    let scalar = metadata::Value::Scalar;
    Ok(match value {
        Value::None => Some(metadata::Value::Json(serde_json::Value::Null)),
        Value::Bool(flag) => Some(scalar(Scalar::Bool, flag.into())),
        Value::Integer(integer) => Some(scalar(Scalar::I64, integer as u64)),
        Value::Float(float) => Some(scalar(Scalar::F64, float.to_bits())),
        Value::Object(_) => match contents.heap.object(value) {
            Some(Object::Text(words) | Object::LargeInteger(words) | Object::Global(words)) => {
                budget.spend(words.len())?;
                Some(text(&**words))
            }
            _ => match Data::of_bytes(contents.heap, value) {
                Some(data) => Some(bytes(contents, &data, budget)?),
                None => arrays::scalar(contents, value)
                    .map(|(encoding, number)| numpy_scalar(encoding.dtype, number)),
            },
        },
    })
}

fn bytes(contents: &Contents, data: &Data, budget: &mut TextBudget) -> Result<metadata::Value> {
    budget.spend(data.text_bytes())?;
    let length = data.len();
    let short = if length <= LONGEST_BYTES { data.read(contents) } else { None };
    let shown = short.map_or_else(|| human::counted(length, "byte"), |bytes| escaped_text(&bytes));
    budget.spend(shown.len())?;
    Ok(text(shown))
}

fn numpy_scalar(dtype: DType, number: Number) -> metadata::Value {
    let (scalar, bits) = match number {
        Number::Integer(integer) if dtype == DType::BOOL => (Scalar::Bool, integer as u64),
        Number::Integer(integer) if dtype == DType::U64 => (Scalar::U64, integer as u64),
        Number::Integer(integer) => (Scalar::I64, integer as u64),
        Number::Single(single) => (Scalar::F32, single.to_bits().into()),
        Number::Double(double) => (Scalar::F64, double.to_bits()),
        Number::Complex(..) => return text(number.to_string()),
    };
    metadata::Value::Scalar(scalar, bits)
}

/// Converts `items` to one array, if they are all numbers of one type or all strings.
pub(super) fn list(
    contents: &Contents,
    items: &[Value],
    budget: &mut TextBudget,
) -> Result<Option<metadata::Value>> {
    let mut array = None;
    for &item in items {
        match (single(contents, item, budget)?, &mut array) {
            (Some(metadata::Value::Scalar(scalar, bits)), None) => {
                array = Some(Array::Scalars(scalar, bits.to_le_bytes()[..scalar.bytes()].into()));
            }
            (Some(metadata::Value::Scalar(scalar, bits)), Some(Array::Scalars(kind, bytes)))
                if scalar == *kind =>
            {
                bytes.extend_from_slice(&bits.to_le_bytes()[..scalar.bytes()]);
            }
            (Some(metadata::Value::Text(joined)), None) => {
                array = Some(Array::Texts { ends: vec![joined.len() as u32], joined });
            }
            (Some(metadata::Value::Text(words)), Some(Array::Texts { joined, ends })) => {
                joined.extend(words);
                ends.push(joined.len() as u32);
            }
            _ => return Ok(None),
        }
    }
    Ok(Some(metadata::Value::Array(array.unwrap_or(Array::Scalars(Scalar::I64, Vec::new())))))
}

/// Joins `items` with commas. Returns `None` if any of them is a tensor or a container.
pub(super) fn spelled(
    contents: &Contents,
    items: &[Value],
    budget: &mut TextBudget,
) -> Result<Option<String>> {
    let mut spelled = String::new();
    for (at, &item) in items.iter().enumerate() {
        if tensors::is_tensor(contents.heap, item) {
            return Ok(None);
        }
        let Some(value) = single(contents, item, budget)? else { return Ok(None) };
        if at > 0 {
            spelled.push_str(", ");
        }
        spelled.push_str(&value.to_string());
    }
    Ok(Some(spelled))
}
