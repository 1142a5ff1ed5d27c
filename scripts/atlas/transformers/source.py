"""The syntax trees of the library's functions and classes."""

import ast
import inspect
from functools import cache
from pathlib import Path
from typing import Any


@cache
def file_tree(path: str) -> ast.Module:
    return ast.parse(Path(path).read_text())


@cache
def functions_by_line(path: str) -> dict[int, ast.FunctionDef]:
    """Python numbers a function by the line of its first decorator."""
    found = (node for node in ast.walk(file_tree(path)) if isinstance(node, ast.FunctionDef))
    return {(node.decorator_list[0] if node.decorator_list else node).lineno: node for node in found}


def function_tree(function: Any) -> ast.FunctionDef:
    code = inspect.unwrap(function).__code__
    return functions_by_line(code.co_filename)[code.co_firstlineno]


@cache
def class_tree(kind: Any) -> ast.ClassDef | None:
    nodes = file_tree(inspect.getfile(kind)).body
    return next(
        (node for node in nodes if isinstance(node, ast.ClassDef) and node.name == kind.__name__), None
    )


@cache
def text_of(node: ast.AST) -> str:
    return ast.unparse(node)


def is_of_a_model(thing: Any) -> bool:
    """Whether the class or function belongs to some models, and not to the machinery that all share."""
    module = getattr(thing, "__module__", None) or ""
    return module.startswith(("transformers.models.", "transformers.modeling_layers"))


def defining_class(kind: Any, name: str, after: Any = None) -> Any:
    """The class from which `kind` inherits `name`, as `super()` finds it in the class `after`."""
    ancestors = kind.__mro__[kind.__mro__.index(after) + 1 :] if after else kind.__mro__
    return next((ancestor for ancestor in ancestors if name in vars(ancestor)), None)
