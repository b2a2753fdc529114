"""The op reference, read from the registry: for the terminal, and as Markdown."""

import ast
import difflib
import inspect
import itertools
import re
import textwrap
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

from rich.text import Text

from refflow.core import dtypes
from refflow.core.errors import RefflowError
from refflow.core.op import Composite, Op, Primitive
from refflow.core.registry import OPS
from refflow.core.sharding import Signature
from refflow.core.traits import Role
from refflow.explain.facts import result_names
from refflow.explain.lines import counted, heading, line, table
from refflow.explain.op_reference import coverage
from refflow.explain.op_reference.api_names import APIS, api_names
from refflow.explain.op_reference.signature_tables import SignatureTable, signature_table
from refflow.io.steps import STEPS

_MAX_USERS = 6
_DTYPE_SETS = {"all": dtypes.ALL, "numbers": dtypes.NUMBERS, "floats": dtypes.FLOATS}


def all_ops(only_primitives: bool = False) -> list[Op[Any]]:
    kind = Primitive if only_primitives else Primitive | Composite
    return sorted(
        (x for x in OPS.values() if isinstance(x, kind)), key=attrgetter("family", "name")
    )


def _families(ops: list[Op[Any]]) -> Iterator[tuple[str, list[Op[Any]]]]:
    for family, members in itertools.groupby(ops, lambda op: op.family):
        yield family.replace("_", " "), list(members)


def _call(op: Op[Any]) -> str:
    signature = inspect.signature(op.formula)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return f"{op.name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"


def _traits(op: Op[Any]) -> str:
    tier = f"A primitive ({op.kind.name.lower()})" if isinstance(op, Primitive) else "A composite"
    sets = (name for name, members in _DTYPE_SETS.items() if set(members) == set(op.dtypes))
    taken = next(sets, ", ".join(dtype.name for dtype in op.dtypes))
    warning = " By design, its result depends on the split." if op.is_rank_dependent else ""
    return f"{tier}. Dtypes: {taken}. Gradient: {_gradient(op)}.{warning}"


def _declared(op: Op[Any], example: SignatureTable | None, form: str) -> Iterator[str]:
    """Its precision class, the roles of its inputs and those of its axes."""
    how = "that of each op in its formula" if op.inherits_precision else op.precision.value
    yield f"Mixed precision: {how}"
    roles = [
        f"{form.format(name)} ({role.name.lower()})"
        for name, role in zip(op.input_names, op.roles, strict=True)
        if role is not Role.DATA
    ]
    if roles:
        yield f"Input roles: {', '.join(roles)}"
    if isinstance(op.axes, str):
        yield f"Axes: {form.format(op.axes)}"
    elif op.axes and example:
        axes = op.axes(*(x.type for x in example.inputs), **op.defaults | example.attrs)
        yield f"Axes, in the example call: {form.format(axes)}"


def _gradient(op: Op[Any]) -> str:
    if op.vjps:
        return f"declared for {', '.join(op.input_names[at] for at in sorted(op.vjps))}"
    return "none" if isinstance(op, Primitive) else "that of its formula"


def _names(op: Op[Any], api: str, form: str) -> str:
    own, users = (list(map(form.format, names)) for names in api_names(api)[op.name])
    more = f" and {len(users) - _MAX_USERS} more" if len(users) > _MAX_USERS else ""
    used = f"used by {', '.join(users[:_MAX_USERS])}{more}" if users else ""
    return "; ".join(filter(None, (", ".join(own), used)))


def _body(function: Callable[..., Any]) -> list[str]:
    """A function's statements as written, without its docstring."""
    source = textwrap.dedent(inspect.getsource(function))
    definition = ast.parse(source).body[0]
    if not isinstance(definition, ast.FunctionDef):
        return source.splitlines()
    statements = definition.body[ast.get_docstring(definition) is not None :]
    if not statements:
        return []
    return textwrap.dedent("\n".join(source.splitlines()[statements[0].lineno - 1 :])).splitlines()


def _example(op: Op[Any], found: SignatureTable) -> str:
    operands = [str(x.data if x.is_literal else x.type) for x in found.inputs]
    attrs = [
        f"{k}={v!r}" for k, v in found.attrs.items() if k not in op.defaults or op.defaults[k] != v
    ]
    return f"{op.name}({', '.join(operands + attrs)})"


def _remark(signature: Signature) -> str:
    remarks = [] if signature.automatic else ["never chosen automatically"]
    remarks += [f"if the ranks divide {signature.divisible}"] if signature.divisible else []
    return "; ".join(remarks)


def _listed(op: Op[Any]) -> Iterator[Text]:
    yield line("* " if isinstance(op, Primitive) else "  ", _call(op))
    yield line("      ", (" ".join(op.definition.partition("\n\n")[0].split()), "dim"))


def index_lines(only_primitives: bool = False) -> Iterator[Text]:
    ops = all_ops(only_primitives)
    for family, members in _families(ops):
        yield from heading(family)
        for op in members:
            yield from _listed(op)
    yield line()
    yield line(f"{counted(len(ops), 'op')}; * marks the {len(all_ops(True))} primitives")
    yield line("`refflow ops NAME` shows one in full")


def _oneflows_meanings(name: str) -> list[coverage.Entry]:
    """refflow's own names come first, and those of the APIs are written with `flow.`."""
    is_taken = name in OPS or ("." in name and "_C." not in name)
    return [] if is_taken else coverage.entries_named(name)


def find_ops(name: str) -> list[Op[Any]]:
    if _oneflows_meanings(name):
        return [OPS[op] for op in coverage.defining_ops(name)]
    return [find_op(name)]


def find_op(name: str) -> Op[Any]:
    """By its own name, or by one that an API gives it."""
    wanted = name.strip().lower().removeprefix("oneflow.").removeprefix("flow.")
    if wanted in OPS:
        return OPS[wanted]
    if wanted in STEPS:
        raise RefflowError(f"{wanted} is no op, but a step; `refflow ops {wanted}` describes it")
    aliases = [
        (alias.lower().removeprefix("flow."), op)
        for api in APIS
        for op, names in api_names(api).items()
        for alias in names.own
    ]
    for is_meant in (wanted.__eq__, lambda alias: alias.endswith(f".{wanted}")):
        for alias, op in aliases:
            if is_meant(alias):
                return OPS[op]
    called = [
        op
        for api in APIS
        for op, names in api_names(api).items()
        if f"flow.{wanted}" in map(str.lower, names.users)
    ]
    if len(set(called)) == 1:
        return OPS[called[0]]
    known = {*OPS, *STEPS, *(entry.name for entry in coverage.entries())}
    close = sorted(set(called)) or difflib.get_close_matches(wanted.rpartition(".")[2], known)
    hint = f"did you mean {' or '.join(close)}?" if close else "`refflow ops` lists them"
    raise RefflowError(f"there is no op named {name!r}; {hint}")


def op_lines(name: str) -> Iterator[Text]:
    if name in STEPS:
        operands, effect = STEPS[name]
        yield line((f"{name}({operands})", "bold"))
        yield line(f"  It {effect}.")
        yield line("  It is no op, but a step of the cases that test writes and autograd.")
        return
    meanings = _oneflows_meanings(name)
    yield from (line(entry.described()) for entry in meanings)
    if meanings and not any(entry.ops for entry in meanings):
        return
    ops = find_ops(name)
    if meanings:
        yield line(f"`refflow check --op {meanings[0].name}` runs the cases that test it")
        yield line()
    for op in ops:
        yield from _listed(op) if len(ops) > 1 else _entry(op)


def _entry(op: Op[Any]) -> Iterator[Text]:
    found = signature_table(op)
    yield line((_call(op), "bold"))
    facts = [_traits(op), *_declared(op, found, "{}")]
    yield from (line("  ", text) for text in [*op.definition.splitlines(), "", *facts])
    yield from heading("formula")
    yield from (line("  ", text) for text in _body(op.formula))
    for rule in dict.fromkeys(op.vjps.values()):
        inputs = [op.input_names[at] for at, own in op.vjps.items() if own is rule]
        yield from heading(f"gradient of {', '.join(inputs)}, given that of the result as dy")
        yield from (line("  ", text) for text in _body(rule.function))
    yield from heading("names")
    yield from (line(f"  {api:<7} ", _names(op, api, "{}") or "none") for api in APIS)
    yield line("  kernels ", ", ".join(coverage.user_ops(op.name)) or "none")
    if found:
        yield from heading(f"signatures of {_example(op, found)}")
        if not found.is_declared:
            yield line(("  It is sharded op by op, and sends no data in these cases.", "dim"))
        count = len(found.signatures[0].outputs) if found.signatures else 1
        names = [*map(op.input_name, range(len(found.inputs))), "", *result_names(count), ""]
        rows = [[*s.inputs, "→", *s.outputs, _remark(s)] for s in found.signatures]
        yield from table([names, *rows], "<" * len(names))


def markdown() -> str:
    """The sections that follow docs/reference/ops.md in the built site."""
    families = list(_families(all_ops()))
    parts = ["## All ops\n", "| family | ops |\n| --- | --- |"]
    for family, members in families:
        links = ", ".join(f"[{op.name}](#{op.name})" for op in members)
        parts.append(f"| {family} | {links} |")
    for family, members in families:
        parts.append(f"\n## {family.capitalize()} ops")
        parts += map(_section, members)
    return "\n".join(parts) + "\n"


def _section(op: Op[Any]) -> str:
    found = signature_table(op)
    facts = [_traits(op), *_declared(op, found, "`{}`")]
    facts += [f"{api.capitalize()}: {text}" for api in APIS if (text := _names(op, api, "`{}`"))]
    if kernels := coverage.user_ops(op.name):
        facts.append(f"Kernels: {', '.join(f'`{name}`' for name in kernels)}")
    if found and found.signatures:
        listed = "; ".join(f"`{s}`" if s.automatic else f"(`{s}`)" for s in found.signatures)
        how = "" if found.is_declared else ", op by op"
        facts.append(f"Signatures of `{_example(op, found)}`{how}: {listed}")
    bullets = "\n".join(f"- {fact}" for fact in facts)
    return f"\n### {op.name}\n\n`{_call(op)}`\n\n{_as_prose(op.definition)}\n\n{bullets}"


def _as_prose(definition: str) -> str:
    """Outside code, the signs of a formula such as `a * b[i]` must not be read as Markdown."""
    code_or_sign = r"(`[^`]*`|^    .*)|[*_\[\]<]|^[-+>#]"
    return re.sub(code_or_sign, lambda x: x[1] or _escaped(x[0]), definition, flags=re.MULTILINE)


def _escaped(sign: str) -> str:
    return "&lt;" if sign == "<" else f"\\{sign}"
