"""What the names of modules usually mean across all architectures. It describes models that the atlas lacks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from statistics import mean
from typing import Any

from .evaluation import Entry

# A name counts once it is this common, and a fact once this share of the name's uses agree on it.
FEWEST_USES = 3
AGREEMENT = 0.7


def vocabulary(models: Iterable[Entry]) -> dict[str, Any]:
    places: dict[str, list[float]] = defaultdict(list)
    facts: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for nodes in (nodes for model in models for nodes in node_lists(model["nodes"])):
        add_places([node["name"].split(".") for node in nodes], places)
        for node in nodes:
            module, _, leaf = node["name"].rpartition(".")
            if module and leaf == "weight":
                facts[module.rpartition(".")[2]].append(weight_facts(node))
            elif "shape" in node and leaf:
                facts[leaf].append({"buffer": node.get("buffer", False)})
    words = {}
    for name in sorted(places.keys() | facts.keys()):
        agreed = {key: value for key, value in agreed_facts(facts[name]).items() if value}
        if len(places[name]) >= FEWEST_USES:
            words[name] = {"place": round(mean(places[name]), 2)} | agreed
        elif agreed.get("by_token"):
            words[name] = agreed
    return words


def prefixes(models: Iterable[Entry]) -> list[str]:
    """The names under which a class with a head holds its base, unless they as often mean a part of a model."""
    as_prefix: Counter[str] = Counter()
    as_part: Counter[str] = Counter()
    for model in models:
        for name in {node["name"].partition(".")[0] for node in model["nodes"]}:
            (as_prefix if name == model.get("prefix") else as_part)[name] += 1
    return sorted(name for name in as_prefix if as_prefix[name] > as_part[name])


def node_lists(nodes: list[Entry]) -> Iterator[list[Entry]]:
    """Each list of nodes that run one after another."""
    if nodes and "name" in nodes[0]:
        yield nodes
    for node in nodes:
        yield from node_lists(node.get("items") or node.get("nodes") or [])


def add_places(paths: list[list[str]], places: dict[str, list[float]]) -> None:
    """Where each name stands among its siblings: 0 is first, and 1 is last."""
    siblings = list(dict.fromkeys(path[0] for path in paths if path and path[0]))
    for rank, name in enumerate(siblings):
        if len(siblings) > 1:
            places[name].append(rank / (len(siblings) - 1))
        add_places([path[1:] for path in paths if path[:1] == [name]], places)


def weight_facts(node: Entry) -> dict[str, Any]:
    facts = {key: node[key] for key in ("kind", "block", "projection") if key in node}
    return facts | ({"by_token": True} if node.get("axes", [None])[0] == "tokens" else {})


def agreed_facts(uses: list[dict[str, Any]]) -> dict[str, Any]:
    votes = Counter(fact for use in uses for fact in use.items())
    return dict(sorted(fact for fact, count in votes.items() if count >= AGREEMENT * len(uses)))
