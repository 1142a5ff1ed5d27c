"""Which settings can change what a model computes in inference, from where its code reads them.

A value is followed through assignments and constructors, by name. It is idle only if every use of it ends in
dropout, in initialization, in a loss or in code for training. Whatever cannot be followed counts.
"""

import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from transformers import PreTrainedConfig, cache_utils, masking_utils, modeling_rope_utils
from transformers.integrations import sdpa_attention

from .source import class_tree, file_tree, is_of_a_model, text_of

INITIALIZING = re.compile(r"init(ialize)?_weights|reset_parameters|^extra_repr$")
DROPOUT_CLASS = re.compile(r"Dropout|DropPath")
DROPOUT_FUNCTION = re.compile(r"(^|\.)(dropout\w*|drop_path)$")
ONLY_IN_TRAINING = ("self.training", "module.training", "training", "labels is not None")

# A variable is a function with a name in it. An attribute, of whatever object, has no function.
type Place = tuple[ast.AST | None, str]


class Usage:
    def __init__(self, trees: Iterable[ast.AST]) -> None:
        self.parents: dict[ast.AST, ast.AST] = {}
        self.reads: dict[Place, list[ast.AST]] = defaultdict(list)
        self.setting_reads: dict[str, list[ast.AST]] = defaultdict(list)
        self.constructors: dict[str, ast.FunctionDef] = {}
        for tree in trees:
            parents, reads, setting_reads = indexed(tree)
            self.parents |= parents
            for place, node in reads:
                self.reads[place].append(node)
            for name, node in setting_reads:
                self.setting_reads[name].append(node)
            for node in tree.body if isinstance(tree, ast.ClassDef) else ():
                if isinstance(node, ast.FunctionDef) and node.name == "__init__":
                    self.constructors[getattr(tree, "name", "")] = node

    def settings_that_count(self) -> set[str]:
        return {
            name
            for name, nodes in self.setting_reads.items()
            if any(self.counts(node, set()) for node in nodes)
        }

    def counts(self, node: ast.AST, seen: set[Place]) -> bool:
        """Whether the value of the expression `node` can reach the output."""
        if self.is_outside_inference(node):
            return False
        while not isinstance(parent := self.parents[node], ast.stmt):
            if self.is_dropout_argument(node, parent):
                return False
            if place := self.constructor_parameter(node, parent):
                return self.place_counts(place, seen)
            node = parent
        targets = parent.targets if isinstance(parent, ast.Assign) else [getattr(parent, "target", None)]
        if not isinstance(parent, ast.Assign | ast.AugAssign | ast.AnnAssign):
            return not isinstance(parent, ast.Raise)
        places = [place_of(target, function_of(parent, self.parents)) for target in targets]
        return any(place is None or self.place_counts(place, seen) for place in places)

    def place_counts(self, place: Place, seen: set[Place]) -> bool:
        if place in seen:
            return False
        seen.add(place)
        is_read_by_shared_code = place[0] is None and place[1] in attributes_of_shared_attention()
        return is_read_by_shared_code or any(self.counts(node, seen) for node in self.reads[place])

    def is_outside_inference(self, node: ast.AST) -> bool:
        while parent := self.parents.get(node):
            if isinstance(parent, ast.FunctionDef) and INITIALIZING.search(parent.name):
                return True
            if isinstance(parent, ast.If | ast.IfExp):
                body, orelse = (
                    [part] if isinstance(part, ast.AST) else part for part in (parent.body, parent.orelse)
                )
                if needs_training(parent.test) and node not in orelse:
                    return True
                if text_of(parent.test) == "not self.training" and node not in body:
                    return True
            node = parent
        return False

    def is_dropout_argument(self, node: ast.AST, parent: ast.AST) -> bool:
        if isinstance(parent, ast.IfExp) and node is parent.test and isinstance(parent.body, ast.Call):
            return bool(DROPOUT_CLASS.search(text_of(parent.body.func)))
        if isinstance(parent, ast.keyword):
            return parent.arg in ("dropout", "dropout_p")
        if not isinstance(parent, ast.Call) or node is parent.func:
            return False
        callee = text_of(parent.func)
        # The padding token's row of an embedding only gets no gradient.
        if callee.endswith(("nn.Embedding", "WordEmbedding")):
            return getattr(node, "arg", None) == "padding_idx" or parent.args[2:3] == [node]
        is_rate = bool(DROPOUT_FUNCTION.search(callee)) and parent.args[:1] != [node]
        return is_rate or bool(DROPOUT_CLASS.search(callee))

    def constructor_parameter(self, node: ast.AST, parent: ast.AST) -> Place | None:
        constructor = self.constructors.get(text_of(parent.func)) if isinstance(parent, ast.Call) else None
        if not constructor or not isinstance(parent, ast.Call):
            return None
        names = [parameter.arg for parameter in constructor.args.args[1:]]
        name = dict(zip(map(id, parent.args), names)).get(id(node), getattr(node, "arg", None))
        return (constructor, name) if name in names else None


@cache
def indexed(
    tree: ast.AST,
) -> tuple[dict[ast.AST, ast.AST], list[tuple[Place, ast.AST]], list[tuple[str, ast.AST]]]:
    """The parent of each node in `tree`, its reads of variables and attributes, and its reads of settings."""
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    loads = [node for node in parents if isinstance(getattr(node, "ctx", None), ast.Load)]
    places = ((place_of(node, function_of(node, parents)), node) for node in loads)
    settings = ((setting_read_by(node), node) for node in parents)
    return parents, [(p, node) for p, node in places if p], [(name, node) for name, node in settings if name]


def setting_read_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        is_method = callable(getattr(PreTrainedConfig, node.attr, None)) or hasattr(dict, node.attr)
        return node.attr if is_config(node.value) and not is_method else None
    if (
        isinstance(node, ast.Call)
        and text_of(node.func) in ("getattr", "hasattr")
        and is_config(node.args[0])
    ):
        name = node.args[1]
        return str(name.value) if isinstance(name, ast.Constant) else None
    return None


def is_config(node: ast.AST) -> bool:
    return bool(re.search(r"conf|cfg", text_of(node), re.IGNORECASE))


def place_of(node: ast.AST | None, function: ast.AST | None) -> Place | None:
    if isinstance(node, ast.Name):
        return function, node.id
    # What is written into a config is read wherever that config goes.
    return (None, node.attr) if isinstance(node, ast.Attribute) and not is_config(node.value) else None


def function_of(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> ast.AST | None:
    """The outermost, so that an inner function shares its variables."""
    function = None
    while node in parents:
        node = parents[node]
        function = node if isinstance(node, ast.FunctionDef) else function
    return function


def needs_training(test: ast.expr) -> bool:
    terms = test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]
    return any(text_of(term) in ONLY_IN_TRAINING for term in terms)


@cache
def attributes_of_shared_attention() -> set[str]:
    return {
        node.attr for node in ast.walk(file_tree(sdpa_attention.__file__)) if isinstance(node, ast.Attribute)
    } | {"is_causal"}


def settings_read_by(classes: Iterable[Any]) -> set[str]:
    """Of the modules of one model: their own code, that of their bases, and the functions in their files."""
    ancestors = {ancestor for kind in classes for ancestor in kind.__mro__ if is_of_a_model(ancestor)}
    trees: list[ast.AST] = [tree for kind in ancestors if (tree := class_tree(kind))]
    for path in {inspect.getfile(kind) for kind in ancestors}:
        trees += [node for node in file_tree(path).body if isinstance(node, ast.FunctionDef)]
    return Usage(trees).settings_that_count()


def settings_read_by_shared_code() -> set[str]:
    """Masks, caches and rope are made for every model by the same functions."""
    modules = (cache_utils, masking_utils, modeling_rope_utils)
    return set[str]().union(
        *(Usage([file_tree(inspect.getfile(module))]).setting_reads for module in modules)
    )
