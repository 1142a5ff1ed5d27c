"""Turns the modules that the reader made into the atlas's nodes.

A node has a `name`, may have a condition `when`, and is one of:
a tensor, with its `shape`; a list of numbered `items`; another `model` of the atlas; or opaque, with nothing more.
"""

from typing import Any

from transformers import PreTrainedModel

from .formula import CONFIG, Formula, all_of, call, names_in
from .library import is_abstract
from .order import in_order_of_execution
from .roles import facts_about
from .values import AutoModel, Branch, Choice, Instance, Keyed, Run, Tensor, as_formula, is_formula
from .writing import Quoted

type Node = dict[str, Any]
type Owners = list[tuple[str, Instance]]


def nodes_of(model: Instance) -> list[Node]:
    return numbered(module_nodes("", [], [("", model)]))


def numbered(nodes: list[Node]) -> list[Node]:
    """Gives each node its place in the order of definition, where that is not its place in the list."""
    defined = sorted(range(len(nodes)), key=lambda place: nodes[place]["defined"])
    for rank, place in enumerate(defined):
        nodes[place]["defined"] = rank
        if rank == place:
            del nodes[place]["defined"]
    return nodes


def module_nodes(prefix: str, conditions: list[Formula], owners: Owners) -> list[Node]:
    module = owners[-1][1]
    by_child = {
        name: value_nodes(value, f"{prefix}.{name}".lstrip("."), conditions, owners)
        for name, value in module.attributes.items()
    }
    children = [name for name in by_child if by_child[name]]
    for place, name in enumerate(children):
        for node in by_child[name]:
            # torch lists a module's own tensors before those of its children.
            is_own = node["name"] == f"{prefix}.{name}".lstrip(".") and "shape" in node
            node["defined"] = (not is_own, place, *node.get("defined", ()))
    nodes = [node for name in in_order_of_execution(module.kind, children) for node in by_child[name]]
    items = item_nodes(module.children.items, [], owners)
    if has_tensors(items):
        nodes.append(
            conditional({"name": prefix}, conditions) | {"items": items, "defined": (True, len(children))}
        )
    return nodes


def value_nodes(value: Any, name: str, conditions: list[Formula], owners: Owners) -> list[Node]:
    if isinstance(value, Choice):
        sides = (value.then, value.condition), (value.otherwise, call("not", value.condition))
        return merged(
            [value_nodes(side, name, [*conditions, own], owners) for side, own in sides], conditions
        )
    node, last_name = conditional({"name": name}, conditions), name.rpartition(".")[2]
    if isinstance(value, Tensor) and value.is_saved:
        node["shape"] = None if value.shape is None else list(map(Quoted, value.shape))
        return [
            node | facts_about(value, last_name, owners) | ({} if value.is_parameter else {"buffer": True})
        ]
    if isinstance(value, AutoModel):
        return [node | {"auto": value.auto_class} | made_with(value.config, value.arguments)]
    if not isinstance(value, Instance) or any(value is owner for _, owner in owners):
        return []
    if reference := model_reference(value):
        return [node | reference]
    return module_nodes(name, conditions, [*owners, (last_name or owners[-1][0], value)])


def merged(sides: list[list[Node]], conditions: list[Formula]) -> list[Node]:
    """The nodes of both sides of a choice. One that both sides have as it is needs no condition of theirs."""
    first, second = sides
    nodes = []
    for node in first:
        twin = next((other for other in second if is_same_tensor(node, other, len(conditions))), None)
        if twin:
            second = [other for other in second if other is not twin]
            own = node["conditions"]
            node = conditional(node, own[: len(conditions)] + own[len(conditions) + 1 :])
        nodes.append(node)
    return nodes + second


def is_same_tensor(first: Node, second: Node, depth: int) -> bool:
    if first["name"] != second["name"] or first.get("shape") is None or second.get("shape") is None:
        return False
    shapes = [[length.formula for length in node["shape"]] for node in (first, second)]
    return shapes[0] == shapes[1] and first["conditions"][depth + 1 :] == second["conditions"][depth + 1 :]


def conditional(node: Node, conditions: list[Formula]) -> Node:
    return node | {"conditions": conditions}


def model_reference(model: Instance) -> Node | None:
    """A model inside another has its own entry, if formulas can say how it was made."""
    is_model = issubclass(model.kind, PreTrainedModel) and not is_abstract(model.kind)
    if not is_model or not model.arguments or not is_formula(model.arguments):
        return None
    (_, config), *others = model.arguments.items()
    return {"model": model.kind.__name__} | made_with(as_formula(config), dict(others))


def made_with(config: Formula, others: dict[str, Any]) -> Node:
    arguments = {
        f"${name}": Quoted(as_formula(value)) for name, value in others.items() if value not in ((), {})
    }
    return ({} if config == CONFIG else {"config": Quoted(config)}) | (
        {"arguments": arguments} if arguments else {}
    )


def item_nodes(items: list[Any], conditions: list[Formula], owners: Owners) -> list[Node]:
    nodes: list[Node] = []
    for item in items:
        if isinstance(item, Run) and isinstance(item.step, Branch):
            nodes += item_nodes(item.items, [*conditions, item.step.formula()], owners)
        elif isinstance(item, Run) and not isinstance(item.step, Branch):
            loop, inner = item.step, item_nodes(item.items, [], owners)
            node = conditional({"index": loop.index.text, "count": Quoted(loop.count)}, conditions)
            carried = list(map(Quoted, loop.carried_for(names_used(inner))))
            nodes.append(node | ({"carried": carried} if carried else {}) | {"items": inner})
        else:
            key = {"key": Quoted(item.key)} if isinstance(item, Keyed) else {}
            inner = value_nodes(item.value if isinstance(item, Keyed) else item, "", [], owners)
            for place, node in enumerate(inner):
                node.setdefault("defined", (place,))
            nodes.append(conditional(key, conditions) | {"nodes": numbered(inner)})
    return nodes


def has_tensors(items: list[Node]) -> bool:
    return any(item["nodes"] if "nodes" in item else has_tensors(item["items"]) for item in items)


def names_used(value: Any) -> frozenset[str]:
    if isinstance(value, dict | list):
        return frozenset[str]().union(*map(names_used, value.values() if isinstance(value, dict) else value))
    return names_in(value.formula if isinstance(value, Quoted) else value)


def with_conditions(nodes: list[Node]) -> list[Node]:
    """Joins the conditions of each node into one formula, and drops the nodes that can never be there."""
    kept = []
    for node in nodes:
        when = all_of(node.pop("conditions"))
        inner = {key: with_conditions(node.pop(key)) for key in ("items", "nodes") if key in node}
        if when is not False:
            kept.append(node | ({} if when is True else {"when": Quoted(when)}) | inner)
    return kept
