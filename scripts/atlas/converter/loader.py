"""Reads llama.cpp's C++ source for what it needs of a GGUF: the keys, their defaults, and the optional tensors."""

import re
from collections.abc import Iterator
from pathlib import Path

from .keys import Line

READ = re.compile(r"^( +).*?ml\.get_(?:key|arr|key_or_arr)\((LLM_KV_\w+),\s*([^,)]+)(.*)$", re.MULTILINE)
CREATE = re.compile(r'create_tensor\(tn\((LLM_TENSOR_\w+)(?:,\s*"(\w+)")?([^;]*);')
HEAD = "output.weight"
LITERAL = r"(true|false|-?[\d.]+(?:e-?\d+)?)f?"
TOP_LEVEL = " " * 4


class Loader:
    def __init__(self, tree: Path) -> None:
        source = tree / "src"
        self.names = dict(
            re.findall(r'\{\s*(LLM_\w+),\s*"(?:%s\.)?([^"]+)"', (source / "llama-arch.cpp").read_text())
        )
        model = (source / "llama-model.cpp").read_text()
        cases = re.findall(r"case (LLM_ARCH_\w+):\s*return new (llama_model_\w+)", model)
        self.classes = {self.names[architecture]: name for architecture, name in cases}
        self.models = "\n".join(path.read_text() for path in sorted((source / "models").glob("*.*")))
        self.shared = body(model, "llama_model_base::load_hparams")
        self.fields = dict(re.findall(rf"(\w+)\s*=\s*{LITERAL};", (source / "llama-hparams.h").read_text()))

    def method(self, owner: str, name: str) -> str:
        parent = re.search(rf"struct {owner} : public (\w+)", self.models)
        return body(self.models, f"{owner}::{name}") or (self.method(parent[1], name) if parent else "")

    def lines(self, architecture: str, written: set[str], tensors: set[str]) -> Iterator[Line]:
        """What llama.cpp makes of the keys and the tensors that the converter writes for `architecture`."""
        owner = self.classes.get(architecture, "")
        code = self.shared + self.method(owner, "load_arch_hparams")
        for read in READ.finditer(code):
            key, is_optional = self.names.get(read[2], ""), bool(re.search(r"false|0\.0f", read[4]))
            if key in written and not is_optional and read[1] == TOP_LEVEL:
                yield ("required", key)
            elif key in written and is_optional and (default := self.default_of(read, code)):
                yield ("default", key, default)
        code = self.method(owner, "load_arch_tensors")
        created = [
            (self.tensor_name(kind, leaf), "NOT_REQUIRED" in rest)
            for kind, leaf, rest in CREATE.findall(code)
        ]
        needed = {name for name, _ in created} - {name for name, is_optional in created if is_optional}
        if "create_tensor_qkv" in code:
            needed |= {f"blk.#.attn_{part}.weight" for part in ("q", "k", "v", "qkv")}
        if optional := sorted((tensors | set(dict(created))) - (tensors & needed)):
            yield ("optional", " ".join(optional))
        if HEAD in needed:
            yield ("always", HEAD)
        elif code and "create_tensor" in code and HEAD not in dict(created):
            yield ("refused", HEAD)

    def tensor_name(self, kind: str, leaf: str) -> str:
        return ".".join(filter(None, [self.names.get(kind, "").replace("%d", "#"), leaf]))

    def default_of(self, read: re.Match[str], code: str) -> str | None:
        """The number that the variable holds if the key is absent, unless the code works one out."""
        variable = read[3].strip()
        assignment = rf"^( +){re.escape(variable)}\s*=\s*(.*?);"
        if not variable.startswith("hparams.") or re.search(assignment, code[read.end() :], re.MULTILINE):
            return None
        before = re.findall(assignment, code[: read.start()], re.MULTILINE)
        if not before:
            return self.fields.get(variable.removeprefix("hparams."))
        indent, value = before[-1]
        literal = re.fullmatch(LITERAL, value)
        return literal[1] if literal and len(indent) <= len(read[1]) else None


def body(source: str, function: str) -> str:
    start = source.find(f"void {function}(")
    return source[start : source.find("\n}\n", start)] if start >= 0 else ""
