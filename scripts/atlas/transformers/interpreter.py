"""Reads Python statements and expressions with a model's settings left open.

Both sides of an `if` are read, and a loop is read once. An assignment then holds only on the path that leads to it.
"""

import ast
import builtins
import contextlib
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .formula import Call, Formula, Name, call, is_literal, unknown
from .functions import apply, changed_by_method
from .machine import Machine
from .tensors import combined, keyed, tensor_items
from .values import (
    UNSET,
    Choice,
    Instance,
    Items,
    Loop,
    Method,
    Path,
    Run,
    Tensor,
    as_formula,
    is_formula,
    path_since,
    value_on,
)

OPERATORS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
}
RESULT = "return"


@dataclass(eq=False)
class Frame:
    variables: dict[str, Any]
    module_variables: dict[str, Any]
    made_on: Path
    outer: "Frame | None" = None  # Of a comprehension or an inner function.
    owner_class: Any = None  # The class in which the function was defined, for `super()`.
    returned: Formula = field(default=False)


@dataclass(eq=False)
class InnerFunction:
    node: ast.FunctionDef | ast.Lambda
    frame: Frame


class Interpreter(Machine):
    """The language itself. What objects and calls mean is left to `objects.Reader`."""

    @abstractmethod
    def attribute(self, owner: Any, name: str) -> Any: ...

    @abstractmethod
    def set_attribute(self, owner: Any, name: str, value: Any) -> Any:
        """Returns the owner, which is a new value if it is a formula."""

    @abstractmethod
    def call_value(self, callee: Any, arguments: Any, named: dict[str, Any], frame: Frame) -> Any: ...

    @abstractmethod
    def look_up(self, table: Any, key: Any) -> Any: ...

    def run_block(self, statements: list[ast.stmt], frame: Frame) -> Formula:
        """Returns the condition under which the block is left early, by `return` or `continue`."""
        for place, statement in enumerate(statements):
            left = self.truth(self.or_unknown(self.run, statement, frame))
            if left is not False:
                rest = statements[place + 1 :]
                return as_formula(self.either(left, lambda: True, partial(self.run_block, rest, frame)))
        return False

    def run(self, statement: ast.stmt, frame: Frame) -> Any:
        match statement:
            case ast.Assign(targets, value):
                result = self.evaluate(value, frame)
                for target in targets:
                    self.or_unknown(self.assign, target, result, frame)
            case ast.AnnAssign(target, _, value) if value:
                self.assign(target, self.evaluate(value, frame), frame)
            case ast.AugAssign(target, operator, value):
                self.assign_augmented(target, operator, self.evaluate(value, frame), frame)
            case ast.Expr(value):
                self.evaluate(value, frame)
            case ast.If(test, body, orelse):
                return self.either(
                    self.evaluate(test, frame),
                    lambda: self.run_block(body, frame),
                    lambda: self.run_block(orelse, frame),
                )
            case ast.For(target, sequence, body):
                self.run_loop(target, self.evaluate(sequence, frame), body, frame)
            case ast.While(_, body):
                self.either(unknown(), lambda: self.run_block(body, frame), lambda: False)
            case ast.With(_, body) | ast.Try(body):
                return self.run_block(body, frame)
            case ast.Return(value):
                self.set_variable(RESULT, self.evaluate(value, frame) if value else None, frame)
                return True
            case ast.Continue() | ast.Break():
                return True
            case ast.Raise():
                # What follows is only about settings that are accepted, so it needs no condition.
                self.refuse_if(True)
            case ast.FunctionDef(name):
                self.set_variable(name, InnerFunction(statement, frame), frame)
            case ast.Delete(targets):
                for target in targets:
                    self.or_unknown(self.assign, target, None, frame)
            case ast.ImportFrom():
                self.run_import(statement, frame)
        return False

    def run_import(self, statement: ast.ImportFrom, frame: Frame) -> None:
        with contextlib.suppress(ImportError):
            names = [alias.name for alias in statement.names]
            module = __import__(statement.module or "", frame.module_variables, {}, names, statement.level)
            for alias in statement.names:
                frame.variables[alias.asname or alias.name] = getattr(module, alias.name, UNSET)

    def run_loop(self, target: ast.expr, sequence: Any, body: list[ast.stmt], frame: Frame) -> None:
        if (items := self.fixed_items(sequence)) is not None:
            for item in items:
                self.assign(target, item, frame)
                self.run_block(body, frame)
            return
        sequence = tensor_items(self, sequence) if isinstance(sequence, Tensor) else as_formula(sequence)
        loop = Loop(self.variable("i"), call("len", sequence))
        carried = self.start_carrying(loop, body, frame)
        with self.within(loop):
            self.assign(target, call("get", sequence, loop.index), frame)
            self.run_block(body, frame)
        self.finish_carrying(loop, carried, frame)

    def start_carrying(self, loop: Loop, body: list[ast.stmt], frame: Frame) -> dict[Name, ast.expr]:
        """Puts a variable of the loop in place of each number that its body assigns."""
        carried = {}
        for place in assigned_places(body):
            first = self.evaluate(place, frame)
            if is_formula(first) and not isinstance(first, Items | dict) and not self.config_class_of(first):
                variable = self.variable(ast.unparse(place).removeprefix("self."))
                loop.carried[variable] = as_formula(first), variable
                carried[variable] = place
                self.assign(place, variable, frame)
        return carried

    def finish_carrying(self, loop: Loop, carried: dict[Name, ast.expr], frame: Frame) -> None:
        results = {variable: self.evaluate(place, frame) for variable, place in carried.items()}
        for variable, result in results.items():
            loop.carried[variable] = loop.carried[variable][0], as_formula(result)
        for variable, place in carried.items():
            if is_formula(results[variable]):
                needed = loop.carried_for(frozenset([variable.text]))
                self.assign(place, call("fold", loop.index, loop.count, variable, *needed), frame)

    def set_variable(self, name: str, value: Any, frame: Frame) -> None:
        self.store(frame.variables, name, value, path_since(frame.made_on, self.path))

    def assign(self, target: ast.expr, value: Any, frame: Frame) -> None:
        match target:
            case ast.Name(name):
                self.set_variable(name, value, frame)
            case ast.Tuple(parts) | ast.List(parts):
                for place, part in enumerate(parts):
                    self.assign(part, self.or_unknown(self.item, value, place), frame)
            case ast.Attribute(owner_node, name):
                owner = self.evaluate(owner_node, frame)
                changed = self.set_attribute(owner, name, value)
                if changed is not owner:
                    self.assign(owner_node, changed, frame)
            case ast.Subscript(owner_node, key_node):
                owner, key = self.evaluate(owner_node, frame), self.evaluate(key_node, frame)
                if isinstance(owner, Instance):
                    owner.children.append(keyed(key, value), self.path)
                elif isinstance(owner, dict) and is_literal(key):
                    self.assign(owner_node, owner | {key: value}, frame)
                elif not isinstance(owner, Tensor):
                    self.assign(owner_node, apply("with", owner, key, value), frame)

    def assign_augmented(self, target: ast.expr, operator: ast.operator, value: Any, frame: Frame) -> None:
        old = self.evaluate(target, frame)
        if isinstance(operator, ast.Add) and isinstance(old, Items | Instance):
            self.extend(old if isinstance(old, Items) else old.children, value)
        elif not isinstance(old, Tensor):
            self.assign(target, self.or_unknown(self.arithmetic, operator, old, value), frame)

    def evaluate(self, node: ast.expr, frame: Frame) -> Any:
        value = value_on(self.path, self.or_unknown(self.evaluate_or_fail, node, frame))
        return unknown() if value is UNSET else value

    def evaluate_or_fail(self, node: ast.expr, frame: Frame) -> Any:
        def of(inner: ast.expr | None) -> Any:
            return self.evaluate(inner, frame) if inner else None

        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return variable_value(name, frame)
            case ast.NamedExpr(target, value):
                self.assign(target, of(value), frame)
                return of(target)
            case ast.Attribute(owner, name):
                return self.for_each_choice(of(owner), lambda side: self.attribute(side, name))
            case ast.Subscript(owner, ast.Slice(start, stop, step)):
                return self.sliced(of(owner), of(start), of(stop), of(step))
            case ast.Subscript(owner, key):
                return self.item(of(owner), of(key))
            case ast.Tuple(parts):
                items = self.spread(parts, frame)
                return tuple(items.items) if items.is_fixed() else items
            case ast.List(parts) | ast.Set(parts):
                return self.spread(parts, frame)
            case ast.Dict(keys, values):
                return self.dict_display(
                    [(of(key) if key else UNSET, of(item)) for key, item in zip(keys, values)]
                )
            case ast.ListComp(item, clauses) | ast.GeneratorExp(item, clauses) | ast.SetComp(item, clauses):
                return self.comprehension(item, clauses, frame)
            case ast.DictComp(key, value, clauses):
                return self.dict_from_pairs(self.comprehension(ast.Tuple([key, value]), clauses, frame))
            case ast.BinOp(left, operator, right):
                return self.arithmetic(operator, of(left), of(right))
            case ast.UnaryOp(ast.Not(), operand):
                return call("not", self.truth(of(operand)))
            case ast.UnaryOp(ast.USub(), operand):
                return self.arithmetic(ast.Sub(), 0, of(operand))
            case ast.BoolOp(operator, operands):
                return self.logical(isinstance(operator, ast.And), operands, frame)
            case ast.Compare(first, operators, others):
                sides = [of(first), *map(of, others)]
                result: Formula = True
                for comparison, left_side, right_side in zip(operators, sides, sides[1:]):
                    result = call("and", result, as_formula(self.compare(comparison, left_side, right_side)))
                return result
            case ast.IfExp(test, body, orelse):
                return self.either(of(test), lambda: of(body), lambda: of(orelse))
            case ast.JoinedStr(parts):
                text: Formula = ""
                for part in parts:
                    piece = apply("str", of(part.value if isinstance(part, ast.FormattedValue) else part))
                    text = piece if text == "" else call("+", text, piece)
                return text
            case ast.Lambda():
                return InnerFunction(node, frame)
            case ast.Call():
                return self.evaluate_call(node, frame)
        raise NotImplementedError(node)

    def evaluate_call(self, node: ast.Call, frame: Frame) -> Any:
        callee, arguments = self.evaluate(node.func, frame), self.spread(node.args, frame)
        named: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value, frame)
            # A dict whose keys depend on the settings travels whole, under `**`.
            named |= (
                {keyword.arg: value} if keyword.arg else value if isinstance(value, dict) else {"**": value}
            )
        if isinstance(callee, Method) and isinstance(node.func, ast.Attribute) and is_formula(callee.owner):
            is_list_growing = isinstance(callee.owner, Items) and callee.function in ("append", "extend")
            change = (
                None if is_list_growing else changed_by_method(callee.owner, callee.function, arguments.items)
            )
            if change:
                self.assign(node.func.value, change[0], frame)
                return change[1]
        return self.for_each_choice(callee, lambda side: self.call_value(side, arguments, named, frame))

    def spread(self, parts: list[ast.expr], frame: Frame) -> Items:
        items = self.new_list()
        for part in parts:
            if isinstance(part, ast.Starred):
                more = self.evaluate(part.value, frame)
                self.extend(items, self.fixed_items(more) or more)
            else:
                items.append(self.evaluate(part, frame), self.path)
        return items

    def comprehension(self, item: ast.expr, clauses: list[ast.comprehension], frame: Frame) -> Items:
        """Runs it as the loops and the `append` that it stands for."""
        items = self.new_list()
        inner = Frame({"[]": items}, frame.module_variables, self.path, frame, frame.owner_class)
        statement: ast.stmt = ast.Expr(ast.Call(ast.Attribute(ast.Name("[]"), "append"), [item], []))
        for clause in reversed(clauses):
            for test in reversed(clause.ifs):
                statement = ast.If(test, [statement], [])
            statement = ast.For(clause.target, clause.iter, [statement], [])
        self.run(statement, inner)
        return items

    def dict_display(self, pairs: list[tuple[Any, Any]]) -> Any:
        result: Any = {}
        for key, value in pairs:
            more = (
                value if key is UNSET else {key: value} if is_literal(key) else apply("pairs", [(key, value)])
            )
            both_fixed = isinstance(result, dict) and isinstance(more, dict)
            result = result | more if both_fixed else apply("update", result, more)
        return result

    def dict_from_pairs(self, pairs: Items) -> Any:
        if pairs.is_fixed() and all(is_literal(key) for key, _ in pairs.items):
            return dict(pairs.items)
        return apply("pairs", pairs) if is_formula(pairs) else self.new_list(*map(with_keys, pairs.items))

    def item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Choice):
            return self.for_each_choice(owner, lambda side: self.item(side, key))
        if isinstance(owner, Tensor):
            return Tensor(None)
        items = self.fixed_items(owner.children if isinstance(owner, Instance) else owner)
        if items is not None and type(key) is int and not isinstance(owner, dict):
            return items[key]
        if isinstance(owner, dict) and is_literal(key):
            return self.look_up(owner, key)
        return apply("get", owner, key) if is_formula(owner) else self.look_up(owner, key)

    def sliced(self, owner: Any, *bounds: Any) -> Any:
        items = self.fixed_items(owner)
        if items is not None and all(map(is_literal, bounds)):
            return self.new_list(*items[slice(*bounds)])
        return Tensor(None) if isinstance(owner, Tensor) else apply("slice", owner, *bounds)

    def arithmetic(self, operator: ast.operator, left: Any, right: Any) -> Any:
        if isinstance(left, Tensor) or isinstance(right, Tensor):
            return combined(left, right)
        if isinstance(operator, ast.BitOr):
            return apply("update", left, right) if is_formula(left) else left | right
        if isinstance(operator, ast.Add) and not (is_formula(left) and is_formula(right)):
            joined = self.new_list()
            self.extend(joined, left)
            self.extend(joined, right)
            return joined
        if isinstance(operator, ast.Mult) and isinstance(left, Items) and not is_formula(left):
            return self.new_list(Run(Loop(self.variable("i"), as_formula(right)), list(left.items)))
        return apply(OPERATORS[type(operator)], left, right)

    def logical(self, is_and: bool, operands: list[ast.expr], frame: Frame) -> Any:
        first = self.evaluate(operands[0], frame)
        if len(operands) == 1:
            return first
        if isinstance(truth := self.truth(first), bool):
            return self.logical(is_and, operands[1:], frame) if truth == is_and else first
        rest = self.logical(is_and, operands[1:], frame)
        if is_formula(first) and is_formula(rest):
            return apply("and" if is_and else "or", first, rest)
        return self.either(first, lambda: rest if is_and else first, lambda: first if is_and else rest)

    def compare(self, operator: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(left, Choice):
            return self.for_each_choice(left, lambda side: self.compare(operator, side, right))
        match operator:
            case ast.NotEq() | ast.IsNot():
                return call("not", as_formula(self.compare(ast.Eq(), left, right)))
            case ast.NotIn():
                return call("not", as_formula(self.compare(ast.In(), left, right)))
            case ast.Eq() | ast.Is() if is_formula(left) and is_formula(right):
                return apply("==", left, right)
            case ast.Eq() | ast.Is():
                is_open = isinstance(left, Call | Name) or isinstance(right, Call | Name)
                return unknown() if is_open else left == right
            case ast.In():
                return apply("in", left, list(right) if isinstance(right, dict) else right)
            case ast.Lt() | ast.LtE():
                return apply("<" if isinstance(operator, ast.Lt) else "<=", left, right)
        return apply("<" if isinstance(operator, ast.Gt) else "<=", right, left)


def variable_value(name: str, frame: Frame) -> Any:
    scope: Frame | None = frame
    while scope and name not in scope.variables:
        scope = scope.outer
    if scope:
        return scope.variables[name]
    return frame.module_variables[name] if name in frame.module_variables else getattr(builtins, name)


def with_keys(item: Any) -> Any:
    """Turns the pairs of a dict comprehension into the named items of a container."""
    return Run(item.step, list(map(with_keys, item.items))) if isinstance(item, Run) else keyed(*item)


def assigned_places(body: list[ast.stmt]) -> list[ast.expr]:
    """The variables and the attributes of `self` that `body` assigns, or changes through an item or a method."""
    places: dict[str, ast.expr] = {}
    for node in (node for statement in body for node in ast.walk(statement)):
        place: ast.AST | None = node if isinstance(getattr(node, "ctx", None), ast.Store) else None
        if isinstance(node, ast.Attribute) and node.attr in ("append", "extend", "update", "pop"):
            place = node.value
        while isinstance(place, ast.Subscript):
            place = place.value
        is_own_attribute = isinstance(place, ast.Attribute) and ast.unparse(place.value) == "self"
        if isinstance(place, ast.expr) and (isinstance(place, ast.Name) or is_own_attribute):
            places[ast.unparse(place)] = place
    return list(places.values())
