"""Runs small models to test the claim that a setting changes nothing in inference."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .evaluation import Atlas, Expansion, expand_model, resolve
from .small import small_model, small_settings
from .validation import may_be_same


def settings_wrongly_idle(atlas: Atlas, model_class: Any) -> list[str] | None:
    """The settings that the atlas takes for idle, and that change the output. None if the model cannot be run."""
    try:
        written = small_settings(model_class.config_class())
        model = small_model(model_class, written)
        wanted = output_of(model)
    except Exception:  # noqa: BLE001 Many models need other inputs, or do not shrink.
        return None
    changes = dict(idle_changes(atlas, model_class, written))

    def changes_output(change: dict[str, Any]) -> bool | None:
        with contextlib.suppress(Exception):
            changed = small_model(model_class, written | change)
            changed.load_state_dict(model.state_dict())
            return not torch.equal(output_of(changed), wanted)
        return None  # Such settings are refused, or show in the tensors.

    if changes_output(changes) is False:
        return []
    return [name for name, value in changes.items() if changes_output({name: value})]


def output_of(model: Any) -> torch.Tensor:
    tokens = torch.tensor([[5, 3, 0, 1, 2, 9, 17, 4]])
    inputs = {"input_ids": tokens} | (
        {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    )
    torch.manual_seed(0)
    with torch.no_grad():
        return torch.nan_to_num(model(**inputs)[0])


def idle_changes(atlas: Atlas, model_class: Any, written: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Another value for each setting whose change a comparison would pass."""
    config_class = model_class.config_class.__name__
    config = resolve(atlas, config_class, written)
    expansion = Expansion()
    expand_model(atlas, atlas.models[model_class.__name__], config, {}, "", expansion)
    read = set(atlas.common["reads"]).union(*(entry.get("reads", ()) for _, entry, _ in expansion.models))
    for name in atlas.configs[config_class].get("fields", {}):
        value = config[name]
        if name in atlas.common["idle"] or type(value) not in (bool, int, float):
            continue
        other = (
            not value if isinstance(value, bool) else value + 1 if isinstance(value, int) else value / 2 + 0.2
        )
        changed = resolve(atlas, config_class, written | {name: other})
        if all(may_be_same(changed.get(own), config.get(own)) for own in read):
            yield name, other
