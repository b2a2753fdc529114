"""What kind of line a suspect is. Few mistakes are in a line that only asks for the rank."""

import ast
import re
from collections.abc import Iterator

from refflow.debug.blame.helpers import is_wrapper
from refflow.debug.blame.variables import says_own
from refflow.debug.sources import last_name
from refflow.debug.syntax import Syntax, own_nodes, syntax_at, text_at
from refflow.debug.walk import Walk

_NODES: dict[type, str] = {
    ast.Div: "divides",
    ast.FloorDiv: "divides evenly",
    ast.Mod: "divides evenly",
    ast.Mult: "multiplies",
    ast.Add: "adds",
    ast.Sub: "adds",
    ast.Compare: "compares",
    ast.Slice: "slices",
    ast.IfExp: "has alternatives",
    ast.comprehension: "lists",
    ast.List: "lists",
}
_WORDS = {
    "asks for the rank": "get_(local_)?rank|get_world_size|placement",
    "communicates": "all_reduce|all_gather.*|reduce(_scatter.*)?|broadcast|all_to_all|send|recv",
    "declares an sbp": "to_global",
    "goes local": "to_local",
    "rearranges": "reshape|view|cat|concatenate|stack|transpose|permute|flatten",
    "cuts": "chunk|(array_|h|v)?split|narrow|slice",
    "counts up": "a?range",
    "reduces": "(reduce_)?(sum|mean|max|min)|norm|var|std",
    "scales in place": "(mul|div)_?",
    "copies": "clone|copy_?|deepcopy|load_state_dict",
    "draws": "rand.*|(standard_)?normal|integers|permutation|default_rng",
    "constructs": r"[A-Z]\w+",
    "makes a tensor": "tensor|(zeros|ones|empty)(_like)?",
    "trains": "backward|step|zero_grad|minimize",
    "prints": "print|info",
}


def traits_of(walk: Walk, site: str) -> Iterator[str]:
    if (syntax := syntax_at(site)) is None:
        return
    yield from _of_text(syntax)
    sources = walk.sources
    if syntax.function and syntax.function.name == "backward":
        yield "is in a backward"
    if syntax.function and not re.search(
        r"rank|world|comm|self", " ".join(map(text_at, sources.bodies[syntax.function]))
    ):
        yield "is in a plain function"
    if is_wrapper(walk, site):
        yield "is in a wrapper"
    elif sources.is_shared(site):
        yield "is in a shared function"
    script = next((x for x in sources.ranks if site in x.by_site), sources.one)
    for statement in script.by_site.get(site, ())[:1]:
        if any("()" in x for x in statement.reads):
            yield "calls the program"
        readers = [script.readers.get((site, last_name(x)), ()) for x in syntax.assigns]
        if readers and max(map(len, readers)) != 2:
            yield {0: "is unread", 1: "is read once"}.get(max(map(len, readers)), "is read often")


def _of_text(syntax: Syntax) -> Iterator[str]:
    node, value = syntax.node, syntax.value
    nodes, names = list(own_nodes(node)), " ".join(syntax.reads)
    yield from (_NODES[type(x)] for x in nodes if type(x) in _NODES)
    yield from (x for x, y in _WORDS.items() if any(re.fullmatch(y, word) for word in syntax.words))
    holds = {
        "returns": syntax.returns,
        "is a loop": isinstance(node, ast.For | ast.While),
        "is a test": isinstance(node, ast.If),
        "is a bare call": isinstance(node, ast.Expr),
        "filters": any(getattr(x, "ifs", None) for x in nodes),
        "is a constant": value is not None
        and not any(isinstance(x, ast.Name) for x in ast.walk(value)),
        "is an alias": isinstance(value, ast.Name | ast.Attribute),
        "sets several": len(syntax.assigns) > 1,
        "sets a constant": any(map(str.isupper, syntax.assigns)),
        "sets a local name": any(map(says_own, syntax.assigns)),
        "sets what it reads": bool(syntax.assigns & syntax.reads),
        "names the rank": bool(re.search(r"rank\b", names)),
        "names the world": bool(re.search(r"world|devices|ranks\b", names)),
        "names a local value": any(map(says_own, syntax.reads)),
        "measures": bool(re.search(r"\b(len|shape|numel)\b", names)),
        "has text": any(isinstance(getattr(x, "value", None), str) for x in nodes),
    }
    yield from (name for name, is_so in holds.items() if is_so)
