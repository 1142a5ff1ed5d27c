//! Python's pickle format, read as data.
//!
//! A pickle is a program for a stack machine that imports names and calls them. Here an import yields
//! only the name, and a call only a record of what was asked. Nothing is run, imported or opened.

mod arena;
mod literal;
mod machine;
mod memo;
mod opcode;

use std::collections::BTreeSet;
use std::ops::Range;

use crate::display::human;
use crate::error::{Result, bail};
use crate::limits;
use arena::{Arena, List};

/// The most fields of an instance that are searched. A pickle can share one huge state among any number of instances.
const MOST_ATTRIBUTES: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value {
    None,
    Bool(bool),
    Integer(i64),
    Float(f64),
    /// An index into the heap. Objects may be shared, and may contain themselves.
    Object(u32),
}

#[derive(Debug, PartialEq)]
pub enum Object {
    Text(Box<str>),
    /// The range of a `bytes` object in the source. It may be a whole array, so it is not copied.
    Bytes(Range<u64>),
    /// An integer that does not fit in 64 bits, as text.
    LargeInteger(Box<str>),
    /// A list, a tuple or a set.
    Sequence(List),
    Dictionary(List),
    /// A function or class, as `module.name`.
    Global(Box<str>),
    /// An index into the heap's calls.
    Call(u32),
    /// A reference to something outside the pickle, such as a storage of PyTorch.
    Persistent(Value),
}

/// An object that Python would make by calling a function or a class, and what the pickle then put into it.
#[derive(Debug, PartialEq)]
pub struct Call {
    pub callee: Value,
    /// A sequence.
    pub arguments: Value,
    /// Usually a dictionary of its fields.
    pub state: Value,
    /// What was appended to it, as to a list.
    pub items: List,
    /// What was set in it, as in a dictionary.
    pub pairs: List,
}

/// The objects of one or more pickles from one source.
pub struct Heap {
    objects: Vec<Object>,
    calls: Vec<Call>,
    items: Arena<Value>,
    pairs: Arena<(Value, Value)>,
    /// The total length of the strings among the objects.
    text_bytes: u64,
    most_objects: usize,
}

impl Default for Heap {
    fn default() -> Self {
        Self::with_limit(limits::PICKLE_OBJECTS)
    }
}

impl Heap {
    pub fn with_limit(most_objects: usize) -> Self {
        Self {
            objects: Vec::new(),
            calls: Vec::new(),
            items: Arena::new(),
            pairs: Arena::new(),
            text_bytes: 0,
            most_objects,
        }
    }

    #[inline]
    fn add(&mut self, object: Object) -> Result<Value> {
        if self.objects.len() >= self.most_objects {
            bail!("it has more than the limit of {} objects", human::grouped(self.most_objects as u64));
        }
        if let Object::Text(text) = &object {
            self.text_bytes += text.len() as u64;
        }
        self.objects.push(object);
        Ok(Value::Object(self.objects.len() as u32 - 1))
    }

    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    pub fn text_bytes(&self) -> u64 {
        self.text_bytes
    }

    pub fn object(&self, value: Value) -> Option<&Object> {
        let Value::Object(index) = value else { return None };
        self.objects.get(index as usize)
    }

    pub fn text(&self, value: Value) -> Option<&str> {
        let Object::Text(text) = self.object(value)? else { return None };
        Some(text)
    }

    pub fn global(&self, value: Value) -> Option<&str> {
        let Object::Global(name) = self.object(value)? else { return None };
        Some(name)
    }

    pub fn sequence(&self, value: Value) -> Option<&[Value]> {
        let Object::Sequence(items) = self.object(value)? else { return None };
        Some(self.items.get(*items))
    }

    pub fn call(&self, value: Value) -> Option<&Call> {
        let Object::Call(call) = self.object(value)? else { return None };
        Some(&self.calls[*call as usize])
    }

    /// Returns the items that were appended to an instance, as to a list.
    pub fn items_of(&self, call: &Call) -> &[Value] {
        self.items.get(call.items)
    }

    /// Returns the keys and values that were set in an instance, as in a dictionary.
    pub fn pairs_of(&self, call: &Call) -> &[(Value, Value)] {
        self.pairs.get(call.pairs)
    }

    /// Returns the name and the arguments of what `value` calls.
    pub fn called(&self, value: Value) -> Option<(&str, &[Value])> {
        let call = self.call(value)?;
        Some((self.global(call.callee)?, self.sequence(call.arguments)?))
    }

    /// Returns the pairs of a dictionary, or of an object that was filled like one.
    pub fn pairs(&self, value: Value) -> &[(Value, Value)] {
        match self.object(value) {
            Some(Object::Dictionary(pairs)) => self.pairs.get(*pairs),
            Some(Object::Call(call)) => self.pairs_of(&self.calls[*call as usize]),
            _ => &[],
        }
    }

    /// Returns the last value in `pairs` whose key is the string `key`.
    pub fn field(&self, pairs: &[(Value, Value)], key: &str) -> Option<Value> {
        let (_, value) = pairs.iter().rfind(|&&(name, _)| self.text(name) == Some(key))?;
        Some(*value)
    }

    /// Returns the attribute `name` of an instance of a class.
    pub fn attribute(&self, instance: Value, name: &str) -> Option<Value> {
        self.state_field(self.call(instance)?.state, name)
    }

    /// Returns the field `name` in the `state` of an instance. A class with slots has its fields in a second
    /// dictionary.
    pub fn state_field(&self, state: Value, name: &str) -> Option<Value> {
        let find = |fields| {
            let fields = self.pairs(fields);
            self.field(&fields[..fields.len().min(MOST_ATTRIBUTES)], name)
        };
        match self.sequence(state) {
            Some(&[fields, slots]) => find(slots).or_else(|| find(fields)),
            _ => find(state),
        }
    }

    /// Returns every name that loading the pickle would import, whether or not the result keeps it.
    pub fn globals(&self) -> BTreeSet<&str> {
        let mut names = BTreeSet::new();
        for object in &self.objects {
            if let Object::Global(name) = object {
                names.insert(&**name);
            }
        }
        names
    }
}

impl Value {
    pub fn as_u64(self) -> Option<u64> {
        let Self::Integer(value) = self else { return None };
        value.try_into().ok()
    }
}
