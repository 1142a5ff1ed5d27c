"""What `from_pretrained` does with the names of a file: renames, fusions, ties, and what it overlooks."""

from collections.abc import Iterator
from typing import Any

from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_checkpoint_conversion_mapping

from .formula import Call, Formula, all_of, call, constant_value, is_constant
from .values import Instance, as_formula
from .writing import Quoted


def loader_facts(model: Instance) -> dict[str, Any]:
    kind = model.kind
    facts = {
        "prefix": class_fact(model, "base_model_prefix"),
        "renames": renames_for(kind.__name__),
        "ties": list(ties_in(as_formula(model.attributes.get("_tied_weights_keys")), [])),
        "generates": kind.can_generate(),
        "may_be_missing": sorted(class_fact(model, "_keys_to_ignore_on_load_missing") or ()),
        "may_be_extra": sorted(class_fact(model, "_keys_to_ignore_on_load_unexpected") or ()),
        "f32_in_f16": sorted(class_fact(model, "_keep_in_fp32_modules") or ()),
        "f32": sorted(class_fact(model, "_keep_in_fp32_modules_strict") or ()),
    }
    return {key: value for key, value in facts.items() if value}


def ties_in(ties: Formula, conditions: list[Formula]) -> Iterator[dict[str, Any]]:
    """Each tensor that `tie_word_embeddings` ties, with the one that it is tied to."""
    if isinstance(ties, Call) and ties.operation == "if":
        condition, then, otherwise = ties.arguments
        yield from ties_in(then, [*conditions, condition])
        yield from ties_in(otherwise, [*conditions, call("not", condition)])
    elif is_constant(ties):
        when = {"when": Quoted(all_of(conditions))} if conditions else {}
        # A key that is set under some condition only has no source in the other branch.
        for target, source in (constant_value(ties) or {}).items():
            if source is not None:
                yield {"tie": target, "to": source} | when


def class_fact(model: Instance, name: str) -> Any:
    """An attribute of the class, unless the constructor sets another whatever the settings are."""
    own = as_formula(model.attributes[name]) if name in model.attributes else None
    if own is not None and is_constant(own):
        return constant_value(own)
    of_class = getattr(model.kind, name, None)
    return None if isinstance(of_class, property) else of_class


def renames_for(name: str) -> list[dict[str, Any]] | None:
    """The renames of a class or a `model_type`, in the order in which they apply."""
    transforms = get_checkpoint_conversion_mapping(name)
    return None if transforms is None else [rule for transform in transforms for rule in rules_of(transform)]


def rules_of(transform: Any) -> list[dict[str, Any]]:
    sources = [pattern.replace("*.", r".*\.") for pattern in transform.source_patterns]
    if isinstance(transform, loading.GroupWeightRename):
        return [{"from": sources, "to": transform.target_patterns, "group": True}]
    rule = {"from": sources, "to": transform.target_patterns}
    if isinstance(transform, loading.WeightConverter):
        rule["steps"] = [step_of(operation) for operation in transform.operations]
    return [rule]


def step_of(operation: Any) -> dict[str, Any]:
    """What an operation of the loader does to shapes."""
    if isinstance(operation, loading.MergeModulelist) and operation.dim == 0:
        return {"step": "stack"}
    if isinstance(operation, loading.Concatenate):
        return {"step": "concatenate", "axis": operation.dim}
    if isinstance(operation, loading.Chunk) and operation.num_shards_attribute is None:
        return {"step": "chunk", "axis": operation.dim}
    if isinstance(operation, loading.Transpose):
        return {
            "step": "transpose",
            "axes": [operation.dim0, operation.dim1],
            "if_needed": operation.check_dims,
        }
    if isinstance(operation, loading.PermuteForRope | loading.Interleave):
        return {"step": "permute"}
    return {"step": "other"}
