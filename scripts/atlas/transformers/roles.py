"""What a tensor is for, and what its axes count, from the classes of the modules that hold it."""

import inspect
import re
from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D

from .formula import Call, Formula, Name, call, is_call, is_unknown
from .values import Instance, Tensor, as_formula, is_formula
from .writing import Quoted

# The block that a tensor belongs to, by how the library names its classes. The innermost that matches counts.
BLOCKS = {
    "router": r"Router|Gating$|(Moe|MoE|TopK)Gate$",
    "experts": r"Experts|NaiveMoe$",
    "mixer": r"Mixer$|DeltaNet$|ShortConv$|RecurrentBlock$|L(inear|ightning)Attention$",
    "attention": r"Attention\w*$|Attn$|MLA$",
    "mlp": r"MLP$|Mlp$|FeedForward\w*$|FFN$|Ffn$|Intermediate$|Dense(Gated)?ActDense$|(Moe|MoE)(Block)?$",
}
CROSS_ATTENTION = r"^cross_?att|^encoder_attn$|^EncDecAttention$"
MLP_PROJECTIONS = {
    "gate_up": r"gate_up",
    "gate": r"gate|^wi_0$",
    "down": r"down|fc2|^wo$|^w2$|c_proj|4h_to_h|fc_out|lin(ear)?2|output",
    "up": r"up|fc1|^wi|^w[13]$|c_fc|h_to_4h|fc_in|lin(ear)?1|intermediate",
}
HEAD_SIZES = ("head_dim", "attention_head_size", "head_size", "key_value_proj_dim", "d_head", "dim_per_head")
HEAD_COUNTS = ("num_heads", "num_attention_heads", "n_heads", "n_head")
PROJECTIONS = {
    "qkv": r"qkv|query_key_value|c_attn|^in_proj",
    "kv": r"(^|_)kv(_|$)|^key_value",
    "query": r"(^|_)q(_|$)|query|^wq",
    "key": r"(^|_)k(_|$)|key|^wk",
    "value": r"(^|_)v(_|$)|value|^wv",
    "output": r"(^|_)o(_|$)|out|^dense$|^c_proj$|^proj(ection)?$",
}


def facts_about(tensor: Tensor, name: str, owners: list[tuple[str, Instance]]) -> dict[str, Any]:
    """`owners` are the modules around the tensor with their names, outermost first."""
    kind, block = kind_of(tensor, name, owners[-1][1]), block_of(owners)
    facts: dict[str, Any] = {"kind": kind, "block": block}
    shape = tensor.shape or ()
    facts["transposed"] = kind in ("linear", "experts") and has_inputs_first(owners[-1][1])
    facts["axes"] = [axis_meaning(length, place, kind) for place, length in enumerate(shape)]
    if block in ("mlp", "experts") and kind in ("linear", "experts"):
        facts["projection"] = mlp_projection(
            name if kind == "experts" and name != "weight" else owners[-1][0], owners
        )
    if block in ("attention", "cross_attention") and kind in ("linear", "bias") and shape:
        facts |= head_facts(shape, owners, facts["transposed"])
    if not any(facts["axes"]):
        del facts["axes"]
    return {key: value for key, value in facts.items() if value}


def kind_of(tensor: Tensor, name: str, module: Instance) -> str:
    kind, rank = module.kind, len(tensor.shape or ())
    if re.search(r"Norm(\dd|Gated|\w*)?$", kind.__name__) and rank <= 1:
        return "norm"
    if issubclass(kind, nn.Embedding):
        return "embedding"
    if re.search(BLOCKS["experts"], kind.__name__) and rank == 3:
        return "experts"
    if name.endswith("bias") and rank <= 2:
        return "bias"
    if issubclass(kind, nn.modules.conv._ConvNd):
        return "convolution"
    return "linear" if rank == 2 and name.endswith("weight") else ""


def block_of(owners: list[tuple[str, Instance]]) -> str:
    if any(name == "experts" for name, _ in owners):
        return "experts"
    for name, module in reversed(owners):
        # A linear layer of this name chooses among the experts beside it.
        if name in ("gate", "router") and any("experts" in outer.attributes for _, outer in owners):
            return "router"
        for block, pattern in BLOCKS.items():
            if re.search(pattern, module.kind.__name__):
                is_cross = block == "attention" and any(re.search(CROSS_ATTENTION, own) for own, _ in owners)
                return "cross_attention" if is_cross else block
    # The second half of BERT's MLP stands beside the first, in a class of its own.
    is_second_half = any(name == "output" for name, _ in owners) and any(
        "intermediate" in m.attributes for _, m in owners
    )
    return "mlp" if is_second_half else ""


def mlp_projection(name: str, owners: list[tuple[str, Instance]]) -> str | None:
    if name == "dense":
        name = owners[-2][0]
    if name == "w1" and any("w3" in module.attributes for _, module in owners):
        return "gate"
    return next((role for role, pattern in MLP_PROJECTIONS.items() if re.search(pattern, name)), None)


def has_inputs_first(module: Instance) -> bool:
    """Whether the matrices of `module` are stored as inputs × outputs, unlike those of a `Linear`."""
    # A decorator of a class of stacked experts says so, and its wrapper of the constructor remembers it.
    remembered = inspect.getclosurevars(module.kind.__init__).nonlocals
    return issubclass(module.kind, Conv1D) or remembered.get("is_transposed") is True


def axis_meaning(length: Formula, axis: int, kind: str) -> str | None:
    words = " ".join(words_in(length))
    is_count = not is_call(length, "*")
    if re.search(r"vocab_size|n_words", words) and "type_vocab_size" not in words and is_count:
        return "tokens"
    if re.search(r"num_\w*experts|n_routed_experts", words) and axis == 0 and is_count:
        return "experts"
    if words == "num_labels":
        return "labels"
    if re.search(r"max_\w*position|n_positions", words) and is_count:
        return "positions"
    return "channels" if kind == "convolution" and axis < 2 else None


def words_in(formula: Formula) -> set[str]:
    """The settings that `formula` reads, also those of a nested config."""
    if isinstance(formula, Call) and formula.operation == "get" and isinstance(formula.arguments[1], str):
        return {formula.arguments[1]}
    if isinstance(formula, Call):
        arguments = formula.arguments[1:] if formula.operation == "if" else formula.arguments
        return set[str]().union(*map(words_in, arguments))
    return {formula.text} if isinstance(formula, Name) else set()


def head_facts(
    shape: tuple[Formula, ...], owners: list[tuple[str, Instance]], is_transposed: bool
) -> dict[str, Any]:
    """Which projection of attention it is, and how many values each head has along its axis of heads."""
    name = owners[-1][0]
    projection = next((role for role, pattern in PROJECTIONS.items() if re.search(pattern, name)), None)
    if not projection:
        return {}
    if re.search(r"_a_proj", name):
        return {"projection": "query_latent" if projection == "query" else "kv_latent"}
    is_bias = len(shape) == 1
    if is_bias and projection == "output":
        return {}
    axis = 0 if is_bias else int((projection == "output") != is_transposed)
    size = head_size(shape[axis], owners)
    return {"projection": projection} | (
        {} if size is None else {"heads": {"axis": axis, "size": Quoted(size)}}
    )


def head_size(length: Formula, owners: list[tuple[str, Instance]]) -> Formula:
    # In latent attention each projection has a size of its own, which stands beside the number of heads.
    if isinstance(length, Call) and length.operation == "*":
        for count, size in (length.arguments, length.arguments[::-1]):
            is_count = counts_heads(count) and not is_call(count, "*")
            if is_count and not counts_heads(size) and type(size) is not int:
                return size
    modules = [
        module for _, module in reversed(owners) if re.search(BLOCKS["attention"], module.kind.__name__)
    ]
    # BERT keeps the size in a module beside its output projection.
    modules += [
        inner for module in modules for inner in module.attributes.values() if isinstance(inner, Instance)
    ]
    for module in modules:
        if (size := first_formula(module, HEAD_SIZES)) is not None:
            return size
    counts = (first_formula(module, HEAD_COUNTS) for module in modules)
    count = next((count for count in counts if count is not None), None)
    width = owners[-1][1].attributes.get("in_features")
    return None if count is None or width is None else call("//", as_formula(width), count)


def counts_heads(formula: Formula) -> bool:
    return any(word.endswith(("_head", "_heads")) for word in words_in(formula))


def first_formula(module: Instance, names: tuple[str, ...]) -> Formula:
    values = (module.attributes[name] for name in names if name in module.attributes)
    return next((as_formula(value) for value in values if is_formula(value) and not is_unknown(value)), None)
