"""Runs llama.cpp's converter on a config and the shapes of some tensors, without reading or writing any values."""

import functools
import importlib
import json
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .formulas import Settings, traced, tracing_type
from .starts import PUBLISHED_LAYER_TYPES
from .tensors import Recorder

Shapes = dict[str, list[int]]

# What a folder's preprocessor_config.json may hold. Formulas read it as `preprocessor`.
PREPROCESSOR = {
    "image_mean": [0.4, 0.5, 0.6],
    "image_std": [0.1, 0.2, 0.3],
    "min_pixels": 64,
    "max_pixels": 4096,
}

TOKENIZER = {"added_tokens_decoder": {"12": {"content": "[IMG_BREAK]"}}}


@dataclass
class Run:
    architecture: str
    # Without the architecture that they start with.
    keys: dict[str, Any] = field(default_factory=dict)
    # The GGUF type of each key, such as `UINT32` or `[BOOL]`.
    types: dict[str, str] = field(default_factory=dict)
    tensors: dict[str, Recorder] = field(default_factory=dict)
    # The shapes of the tensors that are made from no input.
    computed: Shapes = field(default_factory=dict)
    always_f32: set[str] = field(default_factory=set)
    # The inputs that the converter refuses, or treats in a way that cannot be recorded, with the error.
    failed: dict[str, str] = field(default_factory=dict)
    # The settings that the converter looked for in vain when it wrote the keys.
    missed: list[str] = field(default_factory=list)


class Watched(dict):
    def __init__(self, settings: Settings, missed: list[str]) -> None:
        super().__init__(settings)
        self.missed = missed

    def __contains__(self, name: Any) -> bool:
        is_there = super().__contains__(name)
        if not is_there and name not in self.missed:
            self.missed.append(name)
        return is_there

    def get(self, name: Any, default: Any = None) -> Any:
        self.__contains__(name)
        return super().get(name, default)


class Converter:
    """The `conversion` package of one llama.cpp source tree."""

    def __init__(self, tree: Path) -> None:
        sys.path[:0] = [str(tree), str(tree / "gguf-py")]
        self.package: Any = importlib.import_module("conversion")
        self.gguf: Any = importlib.import_module("gguf")
        self.base: Any = importlib.import_module("conversion.base")
        self.package.load_all_models()
        # Building this table is most of the time of a run.
        vars(self.gguf)["get_tensor_name_map"] = functools.cache(self.gguf.get_tensor_name_map)
        for name, module in sys.modules.items():
            if name.startswith("conversion."):
                vars(module).update(int=tracing_type(int), float=tracing_type(float))
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        (self.folder / "tokenizer.model").touch()
        (self.folder / "tokenizer_config.json").write_text(json.dumps(TOKENIZER))
        (self.folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))

    def takes(self, model_class: str, is_projector: bool) -> bool:
        return model_class in (self.package.MMPROJ_MODEL_MAP if is_projector else self.package.TEXT_MODEL_MAP)

    def start(self, config: Settings, shapes: Shapes, is_projector: bool, options: Settings) -> Any:
        if published := PUBLISHED_LAYER_TYPES.get(config["model_type"]):
            config = config | {"layer_types": [published.get(kind, kind) for kind in config["layer_types"]]}
        (self.folder / "config.json").write_text(json.dumps(config, default=str))
        loaded = SimpleNamespace(to_dict=lambda: traced(config, ""))
        self.base.AutoConfig = SimpleNamespace(from_pretrained=lambda *_, **__: loaded)
        settings = self.base.ModelBase.load_hparams(self.folder, False, guess=False)
        kind = self.base.ModelType.MMPROJ if is_projector else self.base.ModelType.TEXT
        real = self.package.get_model_class(self.base.get_model_architecture(settings, kind), is_projector)

        def index_local_tensors(converter: Any, _: str) -> dict[str, Any]:
            items = ((name, functools.partial(Recorder.of, name, shape)) for name, shape in shapes.items())
            return dict(filter(None, map(converter.filter_tensors, items)))

        self.base.ModelBase.index_local_tensors = index_local_tensors
        members = {
            "model_arch": real.model_arch,
            # A tokenizer with more tokens than any embedding has rows, so that none is cut to it.
            "_create_vocab_sentencepiece": lambda _: [range(1 << 30)],
            "no_mtp": real.supports_mtp_export,
        }
        # Some converters keep state in their class, so each run has a class of its own.
        own = type(real.__name__, (real,), members | options)
        f32 = self.gguf.LlamaFileType.ALL_F32
        converter = own(self.folder, f32, self.folder / "out.gguf", eager=True, hparams=settings)
        # Mistral 3's converter only chooses another, and hands all its work to that.
        converter = getattr(converter, "impl", converter)
        vars(converter).update(options)
        if is_projector:
            converter.preprocessor_config |= traced(PREPROCESSOR, "preprocessor")
        return converter

    def run(
        self, config: Settings, shapes: Shapes, is_projector: bool, options: Settings, keys_only: bool
    ) -> Run:
        converter = self.start(config, shapes, is_projector, options)
        run = Run(converter.gguf_writer.arch)
        if not keys_only:
            record_tensors(converter, run)
        converter.hparams = Watched(converter.hparams, run.missed)
        converter.set_gguf_parameters()
        for key, entry in converter.gguf_writer.kv_data[0].items():
            architecture, _, name = key.partition(".")
            if architecture == run.architecture:
                run.keys[name] = entry.value
                run.types[name] = entry.type.name
                if entry.type.name == "ARRAY":
                    run.types[name] = f"[{self.gguf.GGUFValueType.get_type(entry.value[0]).name}]"
        return run


def record_tensors(converter: Any, run: Run) -> None:
    def record(name: str, tensor: Any) -> None:
        if isinstance(tensor, Recorder):
            run.tensors[name] = tensor
        else:
            run.computed[name] = list(tensor.shape)
        layer = next((int(word) for word in name.split(".") if word.isdecimal()), None)
        if converter._tensor_requires_f32(name, layer, len(tensor.shape)):
            run.always_f32.add(name)

    def modify_tensors(tensor: Any, name: str, layer: int | None) -> Iterable[Any]:
        del converter.modify_tensors  # It may call itself, and only the outer call is to be recorded.
        try:
            for target, result in list(converter.modify_tensors(tensor, name, layer)):
                record(target, result)
        except Exception as error:  # noqa: BLE001
            run.failed.update(dict.fromkeys(getattr(tensor, "sources", ()), repr(error)))
        converter.modify_tensors = modify_tensors
        return []

    converter.modify_tensors = modify_tensors
    converter.gguf_writer.add_tensor = lambda name, tensor, **_: record(name, tensor)
    converter.prepare_tensors()
