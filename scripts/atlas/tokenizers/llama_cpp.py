"""Reads from llama.cpp's source how each value of `tokenizer.ggml.pre` splits a text, and how its converter
chooses that value."""

import ast
import hashlib
import re
import sys
from pathlib import Path
from typing import Any

from . import overrides

STRING = r'"(?:[^"\\\n]|\\.)*"'
TYPE = r"LLAMA_VOCAB_PRE_TYPE_(\w+)"
CONTRACTIONS = "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"


def without_comments(source: str) -> str:
    return re.sub(rf"({STRING}|'(?:[^'\\\n]|\\.)')|//[^\n]*", lambda found: found[1] or "", source)


def between(source: str, start: str, end: str) -> str:
    rest = source[source.index(start) :]
    return rest[: rest.index(end)]


def strings(source: str, after: str = "") -> list[str]:
    """The string literals of `source` that follow the pattern `after`."""
    return [ast.literal_eval(literal) for literal in re.findall(rf"{after}({STRING})", source)]


def portable(pattern: str, kimi_pattern: str) -> str:
    """A pattern that does in the `tokenizers` library what `pattern` does in llama.cpp."""
    if pattern == overrides.KIMI_PLACEHOLDER:
        return kimi_pattern
    if pattern in overrides.PLACEHOLDERS:
        return overrides.PLACEHOLDERS[pattern]
    # llama.cpp does not tell the kinds of letter apart, and its `\d` and `$` are those of std::regex.
    pattern = re.sub(r"(\\p\{L[ultmo]\})+", r"\\p{L}", pattern)
    pattern = re.sub(r"\$$", r"\\z", pattern.replace(r"\d", "[0-9]"))
    # These change no result, and give the spellings for which the library has a fast splitter.
    pattern = pattern.replace(CONTRACTIONS, "(?i:'s|'t|'re|'ve|'m|'ll|'d)")
    if pattern.endswith(r"|\s+(?!\S)") and r" ?[^\s\p{L}\p{N}]+" in pattern:
        pattern += r"|\s+"
    return pattern


def splitters(source: str, unicode_source: str) -> dict[str, Any]:
    """For each type of pre-tokenizer, its patterns and whether it works on bytes."""
    kimi_pattern = re.findall(r"// K2 system regex patterns.*\n// (.*)", unicode_source)[0]
    switch = between(source, "struct llm_tokenizer_bpe :", "struct llm_tokenizer_bpe_session")
    session = between(source, "struct llm_tokenizer_bpe_session", "struct llm_tokenizer_wpm")
    with_own_code = set(re.findall(TYPE, session)) - overrides.IMPLEMENTED_TYPES
    found = {}
    for case in switch.split("break;")[:-1]:
        patterns = [portable(pattern, kimi_pattern) for pattern in strings(case)]
        for name in re.findall(rf"case {TYPE}", case) or ["DEFAULT"]:
            if name not in with_own_code:
                found[name] = {"patterns": patterns, "byte_level": "byte_encode = false" not in case}
    return found


def names(source: str) -> dict[str, Any]:
    """For each value of `tokenizer.ggml.pre`, its type and the flags that it turns on."""
    chain = between(source, "if (tokenizer_pre.empty())", "unknown pre-tokenizer type")
    found = {}
    for branch in chain.split("else if"):
        flags = [
            flag for flag in ("ignore_merges", "add_bos", "escape_whitespaces") if f"{flag} = true" in branch
        ]
        for name in strings(branch, after="tokenizer_pre == "):
            found[name] = {"splitter": re.findall(TYPE, branch)[0]} | dict.fromkeys(flags, True)
    return dict(sorted(found.items()))


def models(source: str) -> dict[str, Any]:
    """For each value of `tokenizer.ggml.model`, the ids that llama.cpp takes where a file gives none."""
    chain = between(source, 'if (tokenizer_model == "llama"', "unknown tokenizer:")
    found: dict[str, Any] = {}
    for branch in re.split(r"else if (?=\(tokenizer_model)", chain):
        ids = {
            role: int(number) for role, number in re.findall(r"special_(bos|eos|unk|sep)_id += (\d+)", branch)
        }
        found |= dict.fromkeys(strings(branch, after="tokenizer_model == "), ids)
    return found


def tokens_by_text(source: str) -> dict[str, list[str]]:
    """The tokens to which llama.cpp gives a role by their text, whatever the file says of them."""

    def texts(start: str, end: str) -> list[str]:
        unconditional = re.sub(r"\(pre_type ==.*", "", between(source, start, end))
        return list(dict.fromkeys(strings(unconditional, after=r"t\.first == ")))

    ends = texts("special_eog_ids.clear()", "special_eog_ids.insert(t.second)")
    return {
        "ends_of_generation": ends,
        "control": list(dict.fromkeys(ends + texts("if (special_eot_id ==", "n_unused"))),
        "user_defined": texts("special_eog_ids.insert(t.second)", "attr = LLAMA_TOKEN_ATTR_USER_DEFINED"),
    }


def converter(tree: Path) -> dict[str, Any]:
    """The text by whose ids the converter recognizes a tokenizer, and the name for each hash of those ids."""
    source = between((tree / "conversion/base.py").read_text(), "def get_vocab_base_pre", "return res")
    return {
        "check_text": ast.literal_eval(re.findall(r"chktxt = (.*)", source)[0]),
        "names_by_hash": dict(re.findall(r'chkhsh == "(\w+)":\s+(?:#.*\s+)*res = "(.*)"', source)),
    }


def architectures_without_space(tree: Path) -> list[str]:
    """The architectures for which the converter turns off the space that SentencePiece puts before a text."""
    sys.path.insert(0, str(tree / "gguf-py"))
    import gguf

    found = set()
    for path in (tree / "conversion").glob("*.py"):
        for definition in re.split(r"\nclass ", path.read_text()):
            if "add_add_space_prefix(False)" in definition:
                found |= set(re.findall(r"model_arch = gguf\.MODEL_ARCH\.(\w+)", definition))
    return sorted(gguf.MODEL_ARCH_NAMES[gguf.MODEL_ARCH[name]] for name in found)


def table(tree: Path) -> dict[str, Any]:
    original = (tree / "src/llama-vocab.cpp").read_text()
    source = without_comments(original)
    return dict(
        made_from=f"llama.cpp, whose src/llama-vocab.cpp has SHA-256 {hashlib.sha256(original.encode()).hexdigest()}",
        models=models(source),
        names=names(source),
        splitters=splitters(source, (tree / "src/unicode.cpp").read_text()),
        **tokens_by_text(source),
        **converter(tree),
        preferred_names=overrides.PREFERRED_NAMES,
        architectures_without_space=architectures_without_space(tree),
    )
