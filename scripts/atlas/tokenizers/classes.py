"""Finds what each tokenizer class of transformers makes of a folder.

Most classes take only the vocabulary from tokenizer.json, and bring their own rules. So each class loads a
folder whose rules are all marked, under every combination of its switches, and the result is written down.
"""

import base64
import contextlib
import functools
import inspect
import io
import itertools
import json
import re
import string
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
import transformers
from sentencepiece import sentencepiece_model_pb2
from transformers.models.auto import tokenization_auto as auto

MARK = "§"
STAGES = ("normalizer", "pre_tokenizer", "decoder")
ROLES = {f"{role}_token": f"<{role.upper()}>" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")}
# Some classes assume that the first ids are special tokens, so the roles come after those.
FIXED_IDS = 104
TOKENS = [f"<{n}>" for n in range(FIXED_IDS)] + [*ROLES.values(), MARK, "▁", "Ġ", *string.ascii_letters]
Rules = dict[str, Any]


@functools.cache
def sentencepiece_model() -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a bad cab", "dab a cad"]),
        model_writer=model,
        vocab_size=12,
        model_type="bpe",
        minloglevel=2,
    )
    return model.getvalue()


def charsmap() -> str:
    model = sentencepiece_model_pb2.ModelProto.FromString(sentencepiece_model())
    return base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()


def tokens_for(cls: Any) -> list[str]:
    """`TOKENS`, and the special tokens that the class's code looks up by their text."""
    named = re.findall(r'"(<\|?\w+\|?>|\[[A-Z]+\])"', inspect.getsource(cls))
    return TOKENS + sorted(set(named))


def marked_file(tokens: list[str], kind: str, has_charsmap: bool, has_frame: bool) -> Rules:
    """A tokenizer.json with a model of `kind`, in which every stage can be recognized by `MARK`."""
    ids = {token: n for n, token in enumerate(tokens)}
    models: dict[str, Rules] = {
        "BPE": {"vocab": ids, "merges": []},
        "Unigram": {"vocab": [[token, 0.0] for token in tokens], "unk_id": ids[ROLES["unk_token"]]},
        "WordPiece": {
            "vocab": ids,
            "unk_token": ROLES["unk_token"],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }
    replace = {"type": "Replace", "pattern": {"String": MARK}, "content": ""}
    precompiled = [{"type": "Precompiled", "precompiled_charsmap": charsmap()}] if has_charsmap else []
    frame = {"type": "BertProcessing", "cls": [MARK, ids[MARK]], "sep": [MARK, ids[MARK]]}
    return {
        "version": "1.0",
        "added_tokens": [],
        "model": {"type": kind} | models[kind],
        "decoder": replace,
        "normalizer": {"type": "Sequence", "normalizers": [*precompiled, replace]},
        "pre_tokenizer": {"type": "CharDelimiterSplit", "delimiter": MARK},
        "post_processor": frame if has_frame else None,
    }


def load(cls: Any, files: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(
                content if isinstance(content, bytes) else json.dumps(content).encode()
            )
        return cls.from_pretrained(folder)


def load_marked(cls: Any, config: Rules, has_charsmap: bool = False, has_frame: bool = True) -> Any:
    kinds = [cls.model.__name__] if cls.model else ["Unigram", "WordPiece", "BPE"]

    def load_kind(kind: str) -> Any:
        marked = marked_file(tokens_for(cls), kind, has_charsmap, has_frame)
        return load(cls, {"tokenizer.json": marked, "tokenizer_config.json": config})

    for kind in kinds[:-1]:
        with contextlib.suppress(Exception):
            return load_kind(kind)
    return load_kind(kinds[-1])


def frame(tokenizer: Any) -> list[list[Any]] | None:
    """The tokens before and after every text, or `None` if the file's own post-processor decides."""
    encoding = tokenizer.backend_tokenizer.encode("a")
    if MARK in encoding.tokens[:1] and encoding.special_tokens_mask[0]:
        return None
    roles = {TOKENS.index(token): role for role, token in ROLES.items()}

    def entry(id: int, text: str) -> Any:
        if text == ROLES["unk_token"]:
            raise ValueError("it adds a token that was not foreseen")
        if id in roles:
            return {"role": roles[id]}
        return {"id": id} if id < FIXED_IDS else {"text": text}

    tokens = list(zip(encoding.ids, encoding.tokens))
    own = [place for place, is_added in enumerate(encoding.special_tokens_mask) if not is_added]
    return [[entry(*token) for token in end] for end in (tokens[: own[0]], tokens[own[-1] + 1 :])]


def rules(cls: Any, switches: Rules) -> Rules:
    """What the class puts in place of the file's rules. A stage that it keeps is left out."""
    config = ROLES | {name: value for name, value in switches.items() if name != "has_charsmap"}
    has_charsmap = switches.get("has_charsmap", False)
    tokenizer = load_marked(cls, config, has_charsmap)
    if tokenizer.encode("a b") != tokenizer.backend_tokenizer.encode("a b").ids:
        raise ValueError("it changes the text in Python")
    saved = json.loads(tokenizer.backend_tokenizer.to_str().replace(charsmap(), ""))
    found = {
        stage: saved[stage] for stage in STAGES if MARK not in json.dumps(saved[stage], ensure_ascii=False)
    }
    if len(found) == len(STAGES):
        found["model"] = {
            key: value for key, value in saved["model"].items() if key not in ("vocab", "merges")
        }
        if found["model"].get("unk_id") == TOKENS.index(ROLES["unk_token"]):
            del found["model"]["unk_id"]
    elif found:
        raise ValueError("it keeps only some of the file's rules")
    found["frame"] = frame(tokenizer)
    if found["frame"] is None:
        found["default_frame"] = frame(load_marked(cls, config, has_charsmap, has_frame=False))
    return found


def switches_of(cls: Any, usual: Rules) -> tuple[list[str], list[str]]:
    """The settings that change the rules by being true or false, and those that do so by some other value."""
    parameters = inspect.signature(cls.__init__).parameters.values()
    names = [it.name for it in parameters if it.default is None or isinstance(it.default, bool)]
    names = [
        name
        for name in names
        if not name.startswith(("_", "vocab", "merges")) and not name.endswith(("token", "tokens", "file"))
    ]
    switches, others = [], []
    for name in ["has_charsmap", *names]:
        try:
            if any(rules(cls, {name: value}) != usual for value in (True, False)):
                switches.append(name)
        except Exception:  # noqa: BLE001 (the library raises plain exceptions)
            others.append(name)
    return switches, others


def variants(cls: Any, usual: Rules, switches: list[str]) -> list[Rules]:
    """The rules that differ from the `usual` ones, for each combination of the switches that are set."""
    found: list[Rules] = []
    choices = [(None, True) if name == "has_charsmap" else (None, True, False) for name in switches]
    for values in itertools.product(*choices):
        chosen = {name: value for name, value in zip(switches, values) if value is not None}
        changes = {stage: rule for stage, rule in rules(cls, chosen).items() if rule != usual.get(stage)}
        same = next((variant for variant in found if variant["rules"] == changes), None)
        if same:
            same["when"].append(chosen)
        elif changes:
            found.append({"when": [chosen], "rules": changes})
    return found


def default_tokens(cls: Any) -> Rules:
    """The special token that the class takes for each role where the folder names none."""
    tokenizer = load_marked(cls, {})
    added = {token.content: token for token in tokenizer.added_tokens_decoder.values()}
    found = {}
    for role, text in tokenizer.special_tokens_map.items():
        flags = [flag for flag in ("lstrip", "rstrip", "normalized") if getattr(added.get(text), flag, False)]
        found[role] = {"content": text, "normalized": False} | dict.fromkeys(flags, True)
    return found


def keeps_sentencepiece_ids(cls: Any) -> bool:
    """Whether the class, given only a SentencePiece model, takes its pieces as they are."""
    pieces = [
        piece.piece for piece in sentencepiece_model_pb2.ModelProto.FromString(sentencepiece_model()).pieces
    ]
    try:
        tokenizer = load(cls, {cls.vocab_files_names["vocab_file"]: sentencepiece_model()})
    except Exception:  # noqa: BLE001 (the library raises plain exceptions)
        return False
    others = set(tokenizer.get_vocab()) - set(pieces) - set(tokenizer.special_tokens_map.values())
    return tokenizer.convert_ids_to_tokens(range(len(pieces))) == pieces and not others


def describe(cls: Any) -> Rules | None:
    """`None` for a class that cannot be run without Python."""
    try:
        if not issubclass(cls, transformers.TokenizersBackend):
            return None
        usual = rules(cls, {})
        switches, others = switches_of(cls, usual)
        return {
            "rules": usual,
            "switches": switches,
            "variants": variants(cls, usual, switches),
            "other_settings": others,
            "tokens": default_tokens(cls),
            "keeps_sentencepiece_ids": keeps_sentencepiece_ids(cls),
        }
    except Exception as error:  # noqa: BLE001 (the library raises plain exceptions)
        print(f"{cls.__name__} is left out: {str(error)[:100]}")
        return None


def table() -> Rules:
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    model_types = {
        kind: name.removesuffix("Fast") for kind, name in auto.TOKENIZER_MAPPING_NAMES.items() if name
    }
    exported = {name for name in dir(transformers) if name.endswith("Tokenizer")}
    classes: Rules = {}
    aliases = {}
    # Without a tekken.json and Mistral's own library, that backend falls back to the general class.
    general = {"PreTrainedTokenizer", "PythonBackend", "MistralCommonBackend", "AutoTokenizer"}
    for name in sorted(exported | set(model_types.values()) | general | {"BloomTokenizer"}):
        cls = transformers.TokenizersBackend if name in general else auto.tokenizer_class_from_name(name)
        if cls and cls.__name__ != name:
            aliases[name] = cls.__name__
        if cls and cls.__name__ not in classes:
            classes[cls.__name__] = describe(cls)
    return {
        "made_from": f"transformers {transformers.__version__}",
        "model_types": dict(sorted(model_types.items())),
        "distrusted_model_types": sorted(auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS),
        "aliases": aliases,
        "classes": dict(sorted(classes.items())),
    }
