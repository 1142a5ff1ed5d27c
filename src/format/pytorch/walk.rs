//! Flattens the object that was saved: keys and list positions join with dots, tensors become entries, and
//! plain values become metadata.

use foldhash::HashSet;

use super::budget::{RECORD, TextBudget, VISIT};
use super::dtensor::DTensor;
use super::{Contents, WRAPPERS, arrays, plain, tensors};
use crate::display::human;
use crate::error::{Result, bail};
use crate::format::pickle::{Call, Object, Value};
use crate::format::{Header, Name, metadata};
use crate::limits;

/// The last part of the metadata key that names an object's class.
pub const CLASS_KEY: &str = "__class__";
/// Where the arguments of an object go when it has fields too.
const ARGUMENTS_KEY: &str = "__args__";
const STATE_KEY: &str = "__state__";
/// The modules that `torch.compile` and `torch.fx` make are rebuilt from their first argument.
const COMPILED: &str = "torch._dynamo.eval_frame.OptimizedModule";
const TRACED: &str = "torch.fx.graph_module.reduce_graph_module";

#[derive(Clone, Copy, PartialEq)]
enum VisitState {
    /// It may be walked, again if it has been before: a shared object appears under each of its names.
    Free,
    /// The walk is inside it.
    Open,
    /// It leads back to an object that holds it. Such objects have endless names, so each keeps its first.
    Cyclic,
}

struct PickleWalk<'a> {
    contents: &'a Contents<'a>,
    bare_name: &'a Name,
    header: Header,
    /// The dotted name of the value being visited.
    name: String,
    depth: usize,
    visits: Vec<VisitState>,
    /// How often the walk has turned back from a cycle.
    cycles: usize,
    budget: TextBudget,
}

pub(super) fn flatten(contents: &Contents, bare_name: &Name) -> Result<Header> {
    let mut walk = PickleWalk {
        contents,
        bare_name,
        header: Header { is_bare: tensors::is_tensor(contents.heap, contents.root), ..Header::default() },
        name: String::new(),
        depth: 0,
        visits: vec![VisitState::Free; contents.heap.objects().len()],
        cycles: 0,
        budget: TextBudget::new(contents.heap),
    };
    walk.value(contents.root)?;
    Ok(Header { wrapper: wrapper_of(contents), ..walk.header })
}

/// Returns the key under which the object that was saved has a state dictionary, if it does.
fn wrapper_of(contents: &Contents) -> Option<&'static str> {
    let heap = contents.heap;
    let holds_dictionary =
        |key: &&str| heap.field(heap.pairs(contents.root), key).is_some_and(|it| !heap.pairs(it).is_empty());
    WRAPPERS.into_iter().find(holds_dictionary)
}

impl PickleWalk<'_> {
    fn value(&mut self, value: Value) -> Result<()> {
        if tensors::is_tensor(self.contents.heap, value) {
            return self.add_tensor(value);
        }
        if let Some(plain) = plain::single(self.contents, value, &mut self.budget)? {
            return self.add_plain(plain);
        }
        let Value::Object(index) = value else { return Ok(()) };
        let index = index as usize;
        if self.visits[index] != VisitState::Free {
            self.cycles += 1;
            return Ok(());
        }
        if self.depth == limits::PICKLE_DEPTH {
            bail!("its objects nest deeper than the limit of {}", limits::PICKLE_DEPTH);
        }
        let cycles_before = self.cycles;
        self.visits[index] = VisitState::Open;
        self.depth += 1;
        self.container(value)?;
        self.depth -= 1;
        self.visits[index] = if self.cycles == cycles_before { VisitState::Free } else { VisitState::Cyclic };
        Ok(())
    }

    fn container(&mut self, value: Value) -> Result<()> {
        let heap = self.contents.heap;
        if let Some(list) = arrays::objects(heap, value) {
            return self.value(list);
        }
        if let Some(items) = heap.sequence(value) {
            self.items(items)
        } else if let Some(call) = heap.call(value) {
            self.instance(call)
        } else if let Some(Object::Dictionary(_)) = heap.object(value) {
            self.pairs(heap.pairs(value))
        } else {
            self.add_plain(metadata::Value::Text("a reference to something outside the file".into()))
        }
    }

    /// Runs `work` with `part` appended to the current name.
    fn under(&mut self, part: &str, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.budget.spend(VISIT + part.len())?;
        let length = self.name.len();
        if length > 0 {
            self.name.push('.');
        }
        self.name.push_str(part);
        work(self)?;
        self.name.truncate(length);
        Ok(())
    }

    fn items(&mut self, items: &[Value]) -> Result<()> {
        if let Some(list) = plain::list(self.contents, items, &mut self.budget)? {
            return self.add_plain(list);
        }
        for (position, &item) in items.iter().enumerate() {
            self.under(&position.to_string(), |walk| walk.value(item))?;
        }
        Ok(())
    }

    fn pairs(&mut self, pairs: &[(Value, Value)]) -> Result<()> {
        for (position, &(key, value)) in pairs.iter().enumerate() {
            self.pair(position, key, value)?;
        }
        Ok(())
    }

    /// Visits one item of a dictionary. A key that has no text form, such as a tensor, is named by its position.
    fn pair(&mut self, position: usize, key: Value, value: Value) -> Result<()> {
        let heap = self.contents.heap;
        if let Some(text) = heap.text(key) {
            return self.under(text, |walk| walk.value(value));
        }
        let parts = heap.sequence(key).unwrap_or(std::slice::from_ref(&key));
        let text =
            plain::spelled(self.contents, parts, &mut self.budget)?.unwrap_or_else(|| position.to_string());
        self.under(&text, |walk| walk.value(value))
    }

    /// Visits an instance of a class, recording its class, arguments, contents and fields.
    fn instance(&mut self, call: &Call) -> Result<()> {
        let (class, arguments) = plain::class_and_arguments(self.contents.heap, call);
        if plain::CONTAINERS.contains(&class) {
            // Its fields are left out: those of a state dictionary only say which version of each layer wrote it.
            self.initial_contents(class, arguments)?;
            return self.added_contents(call);
        }
        let is_filled = call.state != Value::None || !call.items.is_empty() || !call.pairs.is_empty();
        if !is_filled && let Some(spelled) = plain::spelled(self.contents, arguments, &mut self.budget)? {
            self.budget.spend(class.len())?;
            return self.add_plain(metadata::Value::Text(format!("{class}({spelled})").into()));
        }
        self.budget.spend(class.len())?;
        self.under(CLASS_KEY, |walk| walk.add_plain(metadata::Value::Text(class.into())))?;
        match (class, arguments) {
            (COMPILED, &[module, ..]) => return self.under("_orig_mod", |walk| walk.value(module)),
            (TRACED, &[fields, ..]) => return self.module(self.contents.heap.pairs(fields)),
            _ => {}
        }
        if !is_filled {
            return self.items(arguments);
        }
        if !arguments.is_empty() {
            self.under(ARGUMENTS_KEY, |walk| walk.items(arguments))?;
        }
        self.added_contents(call)?;
        self.state(call)
    }

    /// Visits the contents that a container class gets through its constructor.
    fn initial_contents(&mut self, class: &str, arguments: &[Value]) -> Result<()> {
        let heap = self.contents.heap;
        match (class, arguments) {
            ("collections.defaultdict", _) | (_, []) => Ok(()),
            ("collections.OrderedDict" | "builtins.dict", &[list, ..]) if heap.sequence(list).is_some() => {
                let pairs = self.listed_pairs(list)?;
                self.pairs(&pairs)
            }
            ("collections.deque", &[items, ..]) if heap.sequence(items) == Some(&[]) => Ok(()),
            (_, &[contents, ..]) => self.value(contents),
        }
    }

    /// Reads a list of pairs, from which Python 2 builds an ordered dictionary.
    fn listed_pairs(&mut self, list: Value) -> Result<Vec<(Value, Value)>> {
        let heap = self.contents.heap;
        let items = heap.sequence(list).unwrap_or_default();
        self.budget.spend(VISIT * items.len())?;
        let mut pairs = Vec::new();
        for &item in items {
            if let Some(&[key, value]) = heap.sequence(item) {
                pairs.push((key, value));
            }
        }
        Ok(pairs)
    }

    fn added_contents(&mut self, call: &Call) -> Result<()> {
        if !call.items.is_empty() {
            self.items(self.contents.heap.items_of(call))?;
        }
        self.pairs(self.contents.heap.pairs_of(call))
    }

    fn state(&mut self, call: &Call) -> Result<()> {
        let heap = self.contents.heap;
        let is_fields =
            |value| value == Value::None || matches!(heap.object(value), Some(Object::Dictionary(_)));
        // A class with slots has its fields in two dictionaries.
        let groups = match heap.sequence(call.state) {
            Some(&[fields, slots]) if is_fields(fields) && is_fields(slots) => [fields, slots],
            _ if is_fields(call.state) => [call.state, Value::None],
            _ => return self.under(STATE_KEY, |walk| walk.value(call.state)),
        };
        // Some dictionaries mirror each of their keys as a field.
        let keys: HashSet<&str> = heap.pairs_of(call).iter().filter_map(|&(key, _)| heap.text(key)).collect();
        for fields in groups.map(|group| heap.pairs(group)) {
            self.budget.spend(VISIT * fields.len())?;
            if heap.field(fields, "_parameters").is_some() && heap.field(fields, "_modules").is_some() {
                self.module(fields)?;
                continue;
            }
            for (position, &(key, value)) in fields.iter().enumerate() {
                if !heap.text(key).is_some_and(|key| keys.contains(key)) {
                    self.pair(position, key, value)?;
                }
            }
        }
        Ok(())
    }

    /// Visits a `torch.nn.Module`: its tensors under the names of its `state_dict()`, and its plain settings.
    fn module(&mut self, fields: &[(Value, Value)]) -> Result<()> {
        let heap = self.contents.heap;
        let unsaved = self.unsaved_buffers(fields)?;
        for table in ["_parameters", "_buffers", "_modules"] {
            let Some(table_value) = heap.field(fields, table) else { continue };
            let listed = heap.called(table_value).and_then(|(_, arguments)| arguments.first());
            let mut pairs = self.listed_pairs(listed.copied().unwrap_or(Value::None))?;
            pairs.extend(heap.pairs(table_value));
            for (position, (key, value)) in pairs.into_iter().enumerate() {
                self.budget.spend(VISIT + heap.text(key).map_or(0, str::len))?;
                let is_unsaved =
                    table == "_buffers" && heap.text(key).is_some_and(|key| unsaved.contains(key));
                if value != Value::None && !is_unsaved {
                    self.pair(position, key, value)?;
                }
            }
        }
        self.module_settings(fields)
    }

    fn module_settings(&mut self, fields: &[(Value, Value)]) -> Result<()> {
        let heap = self.contents.heap;
        for &(key, value) in fields {
            let Some(key) = heap.text(key).filter(|key| !key.starts_with('_')) else { continue };
            let setting = match heap.sequence(value) {
                Some(items) => plain::list(self.contents, items, &mut self.budget)?,
                None => plain::single(self.contents, value, &mut self.budget)?,
            };
            if let Some(setting) = setting {
                self.under(key, |walk| walk.add_plain(setting))?;
            }
        }
        Ok(())
    }

    /// Returns the buffers that a module leaves out of its state dictionary.
    fn unsaved_buffers(&mut self, fields: &[(Value, Value)]) -> Result<HashSet<Box<str>>> {
        let heap = self.contents.heap;
        let set = heap.field(fields, "_non_persistent_buffers_set").unwrap_or(Value::None);
        let list = match heap.called(set) {
            Some((_, &[list])) => list,
            _ => set,
        };
        let mut names = HashSet::default();
        for &item in heap.sequence(list).unwrap_or_default() {
            let name = heap.text(item).unwrap_or_default();
            self.budget.spend(VISIT + name.len())?;
            names.insert(name.into());
        }
        Ok(names)
    }

    fn take_name(&mut self) -> Result<Name> {
        self.budget.spend(RECORD + self.name.len())?;
        Ok(if self.name.is_empty() { self.bare_name.clone() } else { self.name.as_str().into() })
    }

    fn add_tensor(&mut self, value: Value) -> Result<()> {
        let name = self.take_name()?;
        let heap = self.contents.heap;
        let dtensor = DTensor::of(heap, value);
        let saved = dtensor.as_ref().map_or(value, |dtensor| dtensor.local);
        let found = tensors::find(self.contents, name, saved, &mut self.budget)?;
        if let Some(dtensor) = dtensor {
            let placement = dtensor.placement(heap, &found.entry.shape);
            self.budget.spend(RECORD * placement.boxes.as_ref().map_or(1, |boxes| boxes.len()))?;
            self.header.placements.push((self.header.entries.len(), placement));
        }
        if let Some(problem) = found.problem {
            // The entry and the list each hold a copy.
            self.budget.spend(2 * (RECORD + self.name.len() + problem.message.len()))?;
            self.header.problems.push(problem);
        }
        self.header.entries.push(found.entry);
        Ok(())
    }

    fn add_plain(&mut self, value: metadata::Value) -> Result<()> {
        if self.header.metadata.0.len() as u64 == limits::METADATA_KEYS {
            bail!("it has more than the limit of {} plain values", human::grouped(limits::METADATA_KEYS));
        }
        let name = self.take_name()?;
        self.header.metadata.0.push((name, value));
        Ok(())
    }
}
