//! The stack machine. It has no jumps, so its time is linear in the pickle's length.

use super::literal::{parsed, unescaped_unicode, unquoted};
use super::memo::Memo;
use super::opcode::*;
use super::{Call, Heap, Object, Value};
use crate::error::{About, Result, bail, failure};
use crate::format::entry::escaped_text;
use crate::format::window::Window;
use crate::source::Source;
use crate::{human, limits};

const NEWEST_PROTOCOL: u64 = 5;
/// Python 2 has one type for text and for bytes. A string longer than this is taken for bytes.
const LONGEST_OLD_TEXT: u64 = 64 << 10;
/// Of a module, or of a name within it. One string can be a part of any number of names.
const LONGEST_GLOBAL: usize = 200;

impl Heap {
    /// Reads the pickle at `start`, and returns its value and where it ends.
    /// After a failure, the heap still tells what the pickle had imported by then.
    pub fn read(&mut self, source: &Source, start: u64) -> Result<(Value, u64)> {
        let mut machine = Machine {
            input: Window::new(source, start),
            heap: self,
            stack: Vec::new(),
            marks: Vec::new(),
            memo: Memo::default(),
            items: 0,
        };
        loop {
            let position = machine.input.position();
            let opcode = machine.input.take(1)?[0];
            if opcode == STOP {
                return Ok((machine.pop().about("its pickle")?, position + 1));
            }
            machine.step(opcode).about(format_args!("its pickle, at byte {position}"))?;
        }
    }
}

struct Machine<'a> {
    input: Window<'a>,
    heap: &'a mut Heap,
    stack: Vec<Value>,
    /// The height of the stack at each open mark.
    marks: Vec<usize>,
    memo: Memo,
    /// Values that have been put into containers.
    items: usize,
}

impl Machine<'_> {
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            PROTO => self.check_protocol(),
            FRAME => self.input.skip(8),
            MARK => self.mark(),
            // With nothing above a mark, it is the mark that goes.
            POP if self.marks.last() == Some(&self.stack.len()) => self.pop_marked().map(drop),
            POP => self.pop().map(drop),
            POP_MARK => self.pop_marked().map(drop),
            READONLY_BUFFER => Ok(()),

            PUT | BINPUT | LONG_BINPUT | MEMOIZE => self.remember(opcode),

            APPEND => self.pop_last(1).and_then(|items| self.append(items)),
            APPENDS | ADDITEMS => self.pop_marked().and_then(|items| self.append(items)),
            SETITEM => self.pop_last(2).and_then(|items| self.insert(&items)),
            SETITEMS => self.pop_marked().and_then(|items| self.insert(&items)),
            BUILD => self.build(),

            _ => {
                let value = self.make(opcode)?;
                self.check_height()?;
                self.stack.push(value);
                Ok(())
            }
        }
    }

    /// The value of an instruction that pushes one.
    fn make(&mut self, opcode: u8) -> Result<Value> {
        match opcode {
            NONE => Ok(Value::None),
            NEWTRUE => Ok(Value::Bool(true)),
            NEWFALSE => Ok(Value::Bool(false)),
            BININT => Ok(Value::Integer((self.input.unsigned(4)? as i32).into())),
            BININT1 | BININT2 => Ok(Value::Integer(self.argument(opcode)? as i64)),
            INT | LONG => self.heap.decimal(&self.input.line()?),
            LONG1 | LONG4 => {
                let length = self.argument(opcode)?;
                self.heap.twos_complement(self.input.take(length)?)
            }
            FLOAT => parsed(&self.input.line()?).map(Value::Float),
            BINFLOAT => Ok(Value::Float(f64::from_bits(self.input.unsigned(8)?.swap_bytes()))),

            DUP => self.top(),
            GET | BINGET | LONG_BINGET => {
                let key = self.argument(opcode)?;
                self.memo.get(key).ok_or_else(|| failure!("its memo has no entry {key}"))
            }

            _ => {
                let object = self.make_object(opcode)?;
                self.heap.add(object)
            }
        }
    }

    fn make_object(&mut self, opcode: u8) -> Result<Object> {
        Ok(match opcode {
            UNICODE => Object::Text(unescaped_unicode(&self.input.line()?).into()),
            STRING => Object::Text(unquoted(&self.input.line()?)?.into()),
            SHORT_BINUNICODE | BINUNICODE | BINUNICODE8 => {
                let length = self.argument(opcode)?;
                Object::Text(escaped_text(self.input.take(length)?).into())
            }
            SHORT_BINSTRING | BINSTRING => self.old_string(opcode)?,
            SHORT_BINBYTES | BINBYTES | BINBYTES8 | BYTEARRAY8 => {
                let length = self.argument(opcode)?;
                self.bytes(length)?
            }

            EMPTY_TUPLE | EMPTY_LIST | EMPTY_SET => Object::Sequence(Vec::new()),
            TUPLE1 | TUPLE2 | TUPLE3 => Object::Sequence(self.pop_last(usize::from(opcode - TUPLE1) + 1)?),
            TUPLE | LIST | FROZENSET => Object::Sequence(self.pop_marked()?),
            EMPTY_DICT => Object::Dictionary(Vec::new()),
            DICT => Object::Dictionary(paired(&self.pop_marked()?)?.collect()),

            GLOBAL => self.global_from_lines()?,
            STACK_GLOBAL => self.global_from_stack()?,
            EXT1 | EXT2 | EXT4 => global("copyreg", &format!("extension_{}", self.argument(opcode)?)),
            REDUCE | NEWOBJ | NEWOBJ_EX | INST | OBJ => self.call(opcode)?,

            BINPERSID => Object::Persistent(self.pop()?),
            PERSID => {
                let text = escaped_text(&self.input.line()?);
                Object::Persistent(self.heap.add(Object::Text(text.into()))?)
            }

            NEXT_BUFFER => bail!("it needs a buffer that was saved apart from it"),
            _ => bail!("{opcode:#04x} is no instruction, so the file is corrupt"),
        })
    }

    /// The count, length or key that follows `opcode`.
    fn argument(&mut self, opcode: u8) -> Result<u64> {
        let bytes = match opcode {
            GET | PUT => return parsed(&self.input.line()?),
            BININT1 | LONG1 | BINGET | BINPUT | EXT1 => 1,
            SHORT_BINUNICODE | SHORT_BINSTRING | SHORT_BINBYTES => 1,
            BININT2 | EXT2 => 2,
            BINUNICODE8 | BINBYTES8 | BYTEARRAY8 => 8,
            _ => 4,
        };
        self.input.unsigned(bytes)
    }

    fn check_protocol(&mut self) -> Result<()> {
        let protocol = self.input.unsigned(1)?;
        if protocol > NEWEST_PROTOCOL {
            bail!("this is protocol {protocol}; 0 to {NEWEST_PROTOCOL} are known");
        }
        Ok(())
    }

    fn check_height(&self) -> Result<()> {
        if self.stack.len() + self.marks.len() >= limits::PICKLE_STACK {
            bail!("its stack is past the limit of {} values", human::grouped(limits::PICKLE_STACK as u64));
        }
        Ok(())
    }

    fn mark(&mut self) -> Result<()> {
        self.check_height()?;
        self.marks.push(self.stack.len());
        Ok(())
    }

    /// The values above the last mark, which are all that an instruction may touch.
    fn reachable(&self) -> &[Value] {
        &self.stack[self.marks.last().copied().unwrap_or(0)..]
    }

    fn top(&self) -> Result<Value> {
        self.reachable().last().copied().ok_or_else(|| failure!("its stack is empty"))
    }

    fn pop(&mut self) -> Result<Value> {
        let value = self.top()?;
        self.stack.pop();
        Ok(value)
    }

    fn pop_last(&mut self, count: usize) -> Result<Vec<Value>> {
        if self.reachable().len() < count {
            bail!("its stack has fewer than {count} values");
        }
        self.pop_from(self.stack.len() - count)
    }

    fn pop_marked(&mut self) -> Result<Vec<Value>> {
        let mark = self.marks.pop().ok_or_else(|| failure!("its stack has no mark"))?;
        self.pop_from(mark)
    }

    fn pop_from(&mut self, height: usize) -> Result<Vec<Value>> {
        self.items += self.stack.len() - height;
        let most_items = self.heap.most_objects * limits::PICKLE_ITEMS_PER_OBJECT;
        if self.items > most_items {
            bail!("it has more than the limit of {} items", human::grouped(most_items as u64));
        }
        Ok(self.stack.drain(height..).collect())
    }

    fn remember(&mut self, opcode: u8) -> Result<()> {
        let key = if opcode == MEMOIZE { self.memo.len() as u64 } else { self.argument(opcode)? };
        if self.memo.len() >= self.heap.most_objects {
            bail!("its memo is past the limit of {} entries", human::grouped(self.heap.most_objects as u64));
        }
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn append(&mut self, items: Vec<Value>) -> Result<()> {
        match self.heap.object_mut(self.top()?) {
            Some(Object::Sequence(list)) => list.extend(items),
            Some(Object::Call(call)) => call.items.extend(items),
            _ => bail!("it appends to what is no list"),
        }
        Ok(())
    }

    fn insert(&mut self, items: &[Value]) -> Result<()> {
        match self.heap.object_mut(self.top()?) {
            Some(Object::Dictionary(pairs)) => pairs.extend(paired(items)?),
            Some(Object::Call(call)) => call.pairs.extend(paired(items)?),
            _ => bail!("it sets a key in what is no dictionary"),
        }
        Ok(())
    }

    fn build(&mut self) -> Result<()> {
        let state = self.pop()?;
        let Some(Object::Call(call)) = self.heap.object_mut(self.top()?) else {
            bail!("it sets the fields of what is no instance of a class");
        };
        call.state = state;
        Ok(())
    }

    fn bytes(&mut self, length: u64) -> Result<Object> {
        let start = self.input.position();
        self.input.skip(length)?;
        Ok(Object::Bytes(start..start + length))
    }

    fn old_string(&mut self, opcode: u8) -> Result<Object> {
        let length = self.argument(opcode)?;
        if length > LONGEST_OLD_TEXT {
            return self.bytes(length);
        }
        let start = self.input.position();
        Ok(match String::from_utf8(self.input.take(length)?.to_vec()) {
            Ok(text) => Object::Text(text.into()),
            Err(_) => Object::Bytes(start..start + length),
        })
    }

    fn global_from_lines(&mut self) -> Result<Object> {
        let module = escaped_text(&self.input.line()?);
        let name = escaped_text(&self.input.line()?);
        Ok(global(&module, &name))
    }

    fn global_from_stack(&mut self) -> Result<Object> {
        let name = self.pop()?;
        let module = self.pop()?;
        match (self.heap.text(module), self.heap.text(name)) {
            (Some(module), Some(name)) => Ok(global(module, name)),
            _ => bail!("it imports a name that only running it would tell"),
        }
    }

    fn call(&mut self, opcode: u8) -> Result<Object> {
        let (callee, arguments) = match opcode {
            INST => {
                let class = self.global_from_lines()?;
                let arguments = Object::Sequence(self.pop_marked()?);
                (self.heap.add(class)?, self.heap.add(arguments)?)
            }
            OBJ => {
                let marked = self.pop_marked()?;
                let Some((&class, arguments)) = marked.split_first() else { bail!("its stack is empty") };
                (class, self.heap.add(Object::Sequence(arguments.into()))?)
            }
            _ => {
                // Arguments by keyword only go to `__new__`; the fields come with the state.
                if opcode == NEWOBJ_EX {
                    self.pop()?;
                }
                let arguments = self.pop()?;
                (self.pop()?, arguments)
            }
        };
        let call = Call { callee, arguments, state: Value::None, items: Vec::new(), pairs: Vec::new() };
        Ok(Object::Call(Box::new(call)))
    }
}

/// A name as Python 3 and NumPy 2 have it.
fn global(module: &str, name: &str) -> Object {
    let module = match module {
        "__builtin__" => "builtins",
        "copy_reg" => "copyreg",
        "numpy.core.multiarray" => "numpy._core.multiarray",
        "numpy.core.numeric" => "numpy._core.numeric",
        other => other,
    };
    let [module, name] = [module, name].map(|part| &part[..part.floor_char_boundary(LONGEST_GLOBAL)]);
    Object::Global(format!("{module}.{name}").into())
}

fn paired(items: &[Value]) -> Result<impl Iterator<Item = (Value, Value)>> {
    let (pairs, []) = items.as_chunks() else { bail!("a key has no value") };
    Ok(pairs.iter().map(|&[key, value]| (key, value)))
}
