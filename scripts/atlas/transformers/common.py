"""The facts that hold for every architecture."""

import ast
import tomllib
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from transformers import GenerationConfig, PreTrainedConfig
from transformers.activations import ACT2CLS
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from .configs import common_config_entry, generation_config_entry
from .loader import renames_for
from .source import function_tree
from .usage import settings_read_by_shared_code

OVERRIDES = tomllib.loads(Path(__file__).with_name("overrides.toml").read_text())
# For each `task_type` of an adapter, the Auto class that PEFT loads its base with.
PEFT_TASKS = {
    task: getattr(peft.auto, f"Auto{model.__name__}")._target_class.__name__
    for task, model in peft.MODEL_TYPE_TO_PEFT_MODEL_MAPPING.items()
}


def common_entry() -> dict[str, Any]:
    idle = set(OVERRIDES["idle_settings"])
    for_saving = set(PreTrainedConfig.__dataclass_fields__) - settings_read_by_shared_code() | {"torch_dtype"}
    for_sampling = set(GenerationConfig._get_default_generation_params())
    return {
        "version": transformers.__version__,
        "config": common_config_entry(),
        "generation_config": generation_config_entry(),
        "dtypes": sorted(name for name, value in vars(torch).items() if isinstance(value, torch.dtype)),
        "activations": sorted(ACT2CLS),
        "rope_keys": {kind: required_rope_keys(kind) for kind in ("default", *ROPE_INIT_FUNCTIONS)},
        "reads": sorted(name for name in settings_read_by_shared_code() - idle if not name.startswith("_")),
        "idle": sorted(idle | for_saving | for_sampling),
        "peft_tasks": PEFT_TASKS,
        "renames": renames_for("legacy"),
        "unused_tensors": list(OVERRIDES["unused_tensors"]),
        "stale_buffers": list(OVERRIDES["stale_buffers"]),
        "redirects": OVERRIDES["redirects"],
    }


def required_rope_keys(kind: str) -> list[str]:
    """From the library's own check of this kind of rope. It fills in the rest from the config."""
    check = function_tree(getattr(PreTrainedConfig, f"_validate_{kind}_rope_parameters"))
    assignments = (node for node in ast.walk(check) if isinstance(node, ast.Assign))
    required = next(node.value for node in assignments if ast.unparse(node.targets[0]) == "required_keys")
    return sorted(
        ast.literal_eval(required) - {"rope_type", "rope_theta", "original_max_position_embeddings"}
    )
