"""Where the atlas is kept, and how its JSON is laid out so that a change can be read in a diff."""

import json
from pathlib import Path
from typing import Any

ATLAS = Path(__file__).resolve().parents[2] / "assets" / "atlas"
CACHE = Path.home() / ".cache" / "tenzr-atlas"
WIDTH = 200


def laid_out(value: Any, indent: str = "") -> str:
    """One fact on a line. A formula or a list of names is one fact, however long."""
    line = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    parts = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    is_one_fact = (
        "shape" in value if isinstance(value, dict) else not any(isinstance(part, dict) for part in parts)
    )
    if len(line) <= WIDTH or is_one_fact:
        return line
    inner = indent + " "
    if isinstance(value, dict):
        lines = (f"{inner}{json.dumps(key)}:{laid_out(part, inner)}" for key, part in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return "[\n" + ",\n".join(inner + laid_out(part, inner) for part in value) + f"\n{indent}]"
