//! An ONNX model's initializers, and a little about the nodes that use them. Field numbers are those of onnx.proto.

mod initializer;

use foldhash::HashMap;

use super::metadata::Value;
use super::protobuf::{Message, WireValue};
use super::{Entry, Header, Name};
use crate::display::human;
use crate::error::{Result, bail};
use crate::limits;
use crate::source::Source;
use initializer::{Initializer, InlineValues};

const MODEL_IR_VERSION: u64 = 1;
const MODEL_GRAPH: u64 = 7;
const MODEL_OPSET: u64 = 8;
const MODEL_PROPERTY: u64 = 14;
const MODEL_TEXTS: [(u64, &str); 4] =
    [(2, "producer_name"), (3, "producer_version"), (4, "domain"), (6, "doc_string")];

const GRAPH_NODE: u64 = 1;
const GRAPH_INITIALIZER: u64 = 5;
const GRAPH_SPARSE_INITIALIZER: u64 = 15;
const SPARSE_VALUES: u64 = 1;
const SPARSE_INDICES: u64 = 2;

const NODE_INPUT: u64 = 1;
const NODE_OUTPUT: u64 = 2;
const NODE_NAME: u64 = 3;
const NODE_OPERATOR: u64 = 4;
const NODE_ATTRIBUTE: u64 = 5;
const ATTRIBUTE_GRAPH: u64 = 6;
const ATTRIBUTE_GRAPHS: u64 = 11;

/// An initializer with at most this many elements is taken for a constant. The largest constants are shapes and
/// paddings.
const LARGEST_CONSTANT: u64 = 8;

/// The external file that holds the values of an initializer.
pub struct ExternalData {
    /// The index of the initializer's entry.
    pub entry: usize,
    /// The file's path, as the model gives it.
    pub location: String,
}

/// Returns whether a file starts with an IR version from 3 on, and then with another field of a model.
pub(super) fn is_model(head: &[u8]) -> bool {
    matches!(head, [0x08, 3..=0x3f, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..])
}

/// Returns whether an initializer is a constant of the graph, such as a shape, a scale or positions, and not a
/// weight.
pub fn is_constant(entry: &Entry) -> bool {
    entry.elements() <= LARGEST_CONSTANT || entry.dtype() == Some(crate::dtype::DType::I64)
}

pub fn read(source: &Source) -> Result<Header> {
    let mut graphs = Graphs::default();
    let mut has_graph = false;
    let mut fields = Message::whole(source).reader();
    while let Some((number, field)) = fields.field()? {
        match (number, field) {
            (MODEL_IR_VERSION, WireValue::Number(version)) => graphs.header.version = format!("IR {version}"),
            (MODEL_GRAPH, WireValue::Bytes(graph)) => {
                has_graph = true;
                graphs.add_graph(&graph, "", 0)?;
            }
            (MODEL_OPSET, WireValue::Bytes(opset)) => {
                let domain = text_field(&opset, 1)?;
                let key = format!("opset.{}", if domain.is_empty() { "ai.onnx" } else { &domain });
                if let Some(WireValue::Number(version)) = opset.find(2)? {
                    graphs.add_key(key.into(), Value::count(version))?;
                }
            }
            (MODEL_PROPERTY, WireValue::Bytes(pair)) => {
                graphs.add_key(text_field(&pair, 1)?.into(), Value::text(&text_field(&pair, 2)?))?;
            }
            (_, WireValue::Bytes(text)) => {
                if let Some(&(_, key)) = MODEL_TEXTS.iter().find(|(known, _)| *known == number) {
                    graphs.add_key(key.into(), Value::text(&text.text()?))?;
                }
            }
            _ => {}
        }
    }
    if !has_graph {
        bail!("it starts as an ONNX model does, but has no graph");
    }
    Ok(graphs.finish())
}

/// Returns field `number` as text, or an empty string if the message has no such field.
fn text_field(message: &Message, number: u64) -> Result<String> {
    match message.find(number)? {
        Some(WireValue::Bytes(text)) => text.text(),
        _ => Ok(String::new()),
    }
}

/// Collects the initializers of a graph and its subgraphs.
#[derive(Default)]
struct Graphs {
    header: Header,
    /// The first node that takes each name as an input.
    users: HashMap<String, Name>,
    /// The subgraph that each entry is in, such as `if_3.then_branch`. Empty for the main graph.
    scopes: Vec<String>,
    /// Bytes of names and of values that had to be decoded.
    held_bytes: u64,
}

impl Graphs {
    fn add_graph(&mut self, graph: &Message, scope: &str, depth: usize) -> Result<()> {
        if depth > limits::NESTING {
            bail!("its graphs nest deeper than the limit of {}", limits::NESTING);
        }
        let mut fields = graph.reader();
        while let Some(field) = fields.field()? {
            match field {
                (GRAPH_NODE, WireValue::Bytes(node)) => self.add_node(&node, depth)?,
                (GRAPH_INITIALIZER, WireValue::Bytes(tensor)) => {
                    self.add(Initializer::read(&tensor)?, scope)?
                }
                (GRAPH_SPARSE_INITIALIZER, WireValue::Bytes(sparse)) => self.add_sparse(&sparse, scope)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn add_node(&mut self, node: &Message, depth: usize) -> Result<()> {
        let label = label_of(node)?;
        let mut fields = node.reader();
        while let Some(field) = fields.field()? {
            match field {
                (NODE_INPUT, WireValue::Bytes(input)) => {
                    self.hold(input.size() + label.len() as u64)?;
                    self.users.entry(input.text()?).or_insert_with(|| label.as_str().into());
                }
                (NODE_ATTRIBUTE, WireValue::Bytes(attribute)) => {
                    self.add_subgraphs(&attribute, &label, depth)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_subgraphs(&mut self, attribute: &Message, node: &str, depth: usize) -> Result<()> {
        let name = text_field(attribute, 1)?;
        let mut fields = attribute.reader();
        while let Some(field) = fields.field()? {
            if let (ATTRIBUTE_GRAPH | ATTRIBUTE_GRAPHS, WireValue::Bytes(graph)) = field {
                self.add_graph(&graph, &format!("{node}.{}", super::quotable(&name)), depth + 1)?;
            }
        }
        Ok(())
    }

    /// Adds a sparse initializer as the two tensors that store it: `NAME.values` and `NAME.indices`.
    fn add_sparse(&mut self, sparse: &Message, scope: &str) -> Result<()> {
        let (Some(WireValue::Bytes(values)), Some(WireValue::Bytes(indices))) =
            (sparse.find(SPARSE_VALUES)?, sparse.find(SPARSE_INDICES)?)
        else {
            bail!("a sparse initializer lacks its values or its indices");
        };
        let mut values = Initializer::read(&values)?;
        let mut indices = Initializer::read(&indices)?;
        indices.name = format!("{}.indices", values.name);
        values.name += ".values";
        self.add(values, scope)?;
        self.add(indices, scope)
    }

    fn add(&mut self, initializer: Initializer, scope: &str) -> Result<()> {
        if self.header.entries.len() as u64 == limits::TENSORS {
            bail!("it has more than the limit of {} tensors", human::grouped(limits::TENSORS));
        }
        self.hold((initializer.name.len() + scope.len()) as u64)?;
        match initializer.values(limits::ONNX_DECODED_BYTES - self.held_bytes)? {
            InlineValues::Texts(name, texts, bytes) => {
                self.hold(bytes)?;
                self.add_key(name, Value::Array(texts))
            }
            InlineValues::Numbers(entry, location) => {
                self.hold(entry.within.as_ref().map_or(0, |decoded| decoded.size()))?;
                let position = self.header.entries.len();
                self.header
                    .external
                    .extend(location.map(|location| ExternalData { entry: position, location }));
                self.header.problems.extend(entry.fault.as_deref().cloned());
                self.header.entries.push(*entry);
                self.scopes.push(scope.into());
                Ok(())
            }
        }
    }

    fn add_key(&mut self, key: Name, value: Value) -> Result<()> {
        if self.header.metadata.0.len() as u64 == limits::METADATA_KEYS {
            bail!("it has more than the limit of {} keys", human::grouped(limits::METADATA_KEYS));
        }
        self.header.metadata.0.push((key, value));
        Ok(())
    }

    fn hold(&mut self, bytes: u64) -> Result<()> {
        self.held_bytes += bytes;
        if self.held_bytes > limits::ONNX_DECODED_BYTES {
            bail!(
                "its names and lists of numbers are past the limit of {}",
                human::bytes(limits::ONNX_DECODED_BYTES)
            );
        }
        Ok(())
    }

    /// Completes the header. Where subgraphs reuse a name, it prefixes the name with the subgraph's.
    fn finish(mut self) -> Header {
        let mut counts: HashMap<String, usize> = HashMap::default();
        for entry in &self.header.entries {
            *counts.entry(entry.name.to_string()).or_default() += 1;
        }
        for (entry, scope) in self.header.entries.iter_mut().zip(self.scopes) {
            if is_anonymous(&entry.name) {
                entry.alias = self.users.get(&*entry.name).cloned().map(Box::new);
            }
            if counts[&*entry.name] > 1 && !scope.is_empty() {
                entry.name = format!("{scope}.{}", entry.name).into();
            }
        }
        self.header
    }
}

/// Returns a node's name, or else its operator and output, such as `MatMul(logits)`.
fn label_of(node: &Message) -> Result<String> {
    let mut label = text_field(node, NODE_NAME)?;
    if label.is_empty() {
        label = format!("{}({})", text_field(node, NODE_OPERATOR)?, text_field(node, NODE_OUTPUT)?);
    }
    Ok(super::quotable(&label).into())
}

/// Returns whether an exporter made the name up, as in `onnx::MatMul_1234`, `val_17` or `1234`. A module's own has
/// dots.
fn is_anonymous(name: &str) -> bool {
    !name.contains('.') && name.contains(|c: char| c.is_ascii_digit())
}
