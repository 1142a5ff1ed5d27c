//! The stack machine. It has no jumps, so its time is linear in the pickle's length.

use super::arena::List;
use super::literal::{parsed, unescaped_unicode, unquoted};
use super::memo::Memo;
use super::opcode::*;
use super::{Call, Heap, Object, Value};
use crate::display::human;
use crate::error::{About, Result, bail, failure};
use crate::format::entry::escaped_text;
use crate::format::window::Window;
use crate::limits;
use crate::source::Source;

const NEWEST_PROTOCOL: u64 = 5;
/// Python 2 has one type for text and for bytes. A string longer than this is taken for bytes.
const LONGEST_OLD_TEXT: u64 = 64 << 10;
/// The most bytes kept of a module's name, or of a name within it. One string can be a part of any number of names.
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
            if let Err(cause) = machine.step(opcode) {
                return Err(cause).about(format_args!("its pickle, at byte {position}"));
            }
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
    #[inline(always)]
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            PROTO => self.check_protocol(),
            FRAME => self.input.skip(8),
            MARK => self.mark(),
            // If nothing is above the last mark, `POP` removes the mark.
            POP if self.marks.last() == Some(&self.stack.len()) => self.drop_marked(),
            POP => self.pop().map(drop),
            POP_MARK => self.drop_marked(),
            READONLY_BUFFER => Ok(()),

            PUT | BINPUT | LONG_BINPUT | MEMOIZE => self.remember(opcode),

            APPEND => self.height_below(1).and_then(|height| self.append(height)),
            APPENDS | ADDITEMS => self.pop_mark().and_then(|height| self.append(height)),
            SETITEM => self.height_below(2).and_then(|height| self.insert(height)),
            SETITEMS => self.pop_mark().and_then(|height| self.insert(height)),
            BUILD => self.build(),

            _ => {
                let value = self.make(opcode)?;
                self.check_height()?;
                self.stack.push(value);
                Ok(())
            }
        }
    }

    /// Runs an instruction that pushes a value, and returns that value.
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

            EMPTY_TUPLE | EMPTY_LIST | EMPTY_SET => Object::Sequence(List::default()),
            TUPLE1 | TUPLE2 | TUPLE3 => {
                let height = self.height_below(usize::from(opcode - TUPLE1) + 1)?;
                self.sequence_from(height)
            }
            TUPLE | LIST | FROZENSET => self.marked_sequence()?,
            EMPTY_DICT => Object::Dictionary(List::default()),
            DICT => {
                let height = self.pop_mark()?;
                let pairs = self.heap.pairs.add(paired(&self.stack[height..])?);
                self.stack.truncate(height);
                Object::Dictionary(pairs)
            }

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

    /// Reads the count, length or key that follows `opcode`.
    #[inline]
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

    /// Returns the height of the last mark. An instruction may touch only the values above it.
    #[inline]
    fn floor(&self) -> usize {
        self.marks.last().copied().unwrap_or(0)
    }

    #[inline]
    fn top(&self) -> Result<Value> {
        self.below(self.stack.len())
    }

    /// Returns the value just under `height`.
    #[inline]
    fn below(&self, height: usize) -> Result<Value> {
        if height <= self.floor() {
            bail!("its stack is empty");
        }
        Ok(self.stack[height - 1])
    }

    fn pop(&mut self) -> Result<Value> {
        let value = self.top()?;
        self.stack.pop();
        Ok(value)
    }

    /// Returns the stack height under the last `count` values, and counts them against the limit on items.
    fn height_below(&mut self, count: usize) -> Result<usize> {
        if self.stack.len() - self.floor() < count {
            bail!("its stack has fewer than {count} values");
        }
        self.count_items(self.stack.len() - count)
    }

    /// Pops the last mark and returns its height. The values above it count against the limit on items.
    fn pop_mark(&mut self) -> Result<usize> {
        let mark = self.marks.pop().ok_or_else(|| failure!("its stack has no mark"))?;
        self.count_items(mark)
    }

    fn count_items(&mut self, height: usize) -> Result<usize> {
        self.items += self.stack.len() - height;
        let most_items = self.heap.most_objects * limits::PICKLE_ITEMS_PER_OBJECT;
        if self.items > most_items {
            bail!("it has more than the limit of {} items", human::grouped(most_items as u64));
        }
        Ok(height)
    }

    fn drop_marked(&mut self) -> Result<()> {
        self.pop_mark().map(|height| self.stack.truncate(height))
    }

    /// Takes the values above `height` off the stack.
    fn sequence_from(&mut self, height: usize) -> Object {
        Object::Sequence(self.heap.items.add(self.stack.drain(height..)))
    }

    fn marked_sequence(&mut self) -> Result<Object> {
        self.pop_mark().map(|height| self.sequence_from(height))
    }

    fn remember(&mut self, opcode: u8) -> Result<()> {
        let key = if opcode == MEMOIZE { self.memo.len() as u64 } else { self.argument(opcode)? };
        if self.memo.len() >= self.heap.most_objects {
            bail!("its memo is past the limit of {} entries", human::grouped(self.heap.most_objects as u64));
        }
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    /// Moves the values above `height` into the list under them.
    fn append(&mut self, height: usize) -> Result<()> {
        let target = self.below(height)?;
        let Heap { objects, calls, items, .. } = &mut *self.heap;
        let list = match object_mut(objects, target) {
            Some(Object::Sequence(list)) => list,
            Some(Object::Call(call)) => &mut calls[*call as usize].items,
            _ => bail!("it appends to what is no list"),
        };
        items.append(list, self.stack.drain(height..));
        Ok(())
    }

    /// Moves the keys and values above `height` into the dictionary under them.
    fn insert(&mut self, height: usize) -> Result<()> {
        let target = self.below(height)?;
        let Heap { objects, calls, pairs, .. } = &mut *self.heap;
        let list = match object_mut(objects, target) {
            Some(Object::Dictionary(list)) => list,
            Some(Object::Call(call)) => &mut calls[*call as usize].pairs,
            _ => bail!("it sets a key in what is no dictionary"),
        };
        pairs.append(list, paired(&self.stack[height..])?);
        self.stack.truncate(height);
        Ok(())
    }

    fn build(&mut self) -> Result<()> {
        let state = self.pop()?;
        let Some(&Object::Call(call)) = self.heap.object(self.top()?) else {
            bail!("it sets the fields of what is no instance of a class");
        };
        self.heap.calls[call as usize].state = state;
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
                let arguments = self.marked_sequence()?;
                (self.heap.add(class)?, self.heap.add(arguments)?)
            }
            OBJ => {
                let height = self.pop_mark()?;
                if height == self.stack.len() {
                    bail!("its stack is empty");
                }
                let arguments = self.sequence_from(height + 1);
                (self.pop()?, self.heap.add(arguments)?)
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
        let call =
            Call { callee, arguments, state: Value::None, items: List::default(), pairs: List::default() };
        self.heap.calls.push(call);
        Ok(Object::Call(self.heap.calls.len() as u32 - 1))
    }
}

/// Records an imported name, translated to its spelling in Python 3 and NumPy 2.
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

fn object_mut(objects: &mut [Object], value: Value) -> Option<&mut Object> {
    let Value::Object(index) = value else { return None };
    objects.get_mut(index as usize)
}

fn paired(items: &[Value]) -> Result<impl ExactSizeIterator<Item = (Value, Value)>> {
    let (pairs, []) = items.as_chunks() else { bail!("a key has no value") };
    Ok(pairs.iter().map(|&[key, value]| (key, value)))
}
