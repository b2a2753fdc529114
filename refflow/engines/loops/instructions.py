"""A step as LLVM instructions on vectors.

Only what IEEE 754 and two's complement define to the bit is written here. Any other ufunc is left
to numpy's own inner loop, so compiled code gives numpy's results.
"""

from typing import Any

import numpy as np

from refflow.engines.loops.steps import CLIP, Step, is_half

LANES = 16

_ON_FLOATS = {
    "add": "fadd",
    "subtract": "fsub",
    "multiply": "fmul",
    "divide": "fdiv",
    "negative": "fneg",
    "equal": "fcmp oeq",
    "not_equal": "fcmp une",
    "less": "fcmp olt",
    "greater": "fcmp ogt",
    "less_equal": "fcmp ole",
    "greater_equal": "fcmp oge",
}
_ON_BITS = {
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "equal": "icmp eq",
    "not_equal": "icmp ne",
    "less": "icmp {}lt",
    "greater": "icmp {}gt",
    "less_equal": "icmp {}le",
    "greater_equal": "icmp {}ge",
}
_ON_INTEGERS = {**_ON_BITS, "add": "add", "subtract": "sub", "multiply": "mul"}
_OPERATORS = {
    "f": _ON_FLOATS,
    "i": _ON_INTEGERS,
    "u": _ON_INTEGERS,
    "b": {**_ON_BITS, "logical_and": "and", "logical_or": "or", "logical_xor": "xor"},
}
_INTRINSICS = {"absolute": "fabs"} | {x: x for x in ("sqrt", "floor", "ceil", "trunc", "rint")}


class Unsupported(Exception):
    """Compiled code might give other bits."""


def element(dtype: np.dtype[Any], in_memory: bool = False) -> str:
    """Half precision is kept as its bits."""
    if dtype.kind == "f" and not is_half(dtype):
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" and not in_memory else f"i{8 * dtype.itemsize}"


def vector(element: str) -> str:
    return f"<{LANES} x {element}>"


class Code:
    """A function's body. A value is its type and then its name."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(self, type: str, instruction: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {instruction}")
        return f"{type} %v{len(self.lines) - 1}"

    def apply(self, operator: str, a: str, b: str | int | None = None) -> str:
        type = type_of(a)
        if isinstance(b, int):
            b = f"{type} {b}" if type[0] != "<" else splat(type, b)
        result = (vector("i1") if type[0] == "<" else "i1") if "cmp" in operator else type
        return self.add(result, f"{operator} {a}" + (f", {b[len(type) + 1 :]}" if b else ""))

    def convert(self, operator: str, x: str, element: str) -> str:
        return self.add(vector(element), f"{operator} {x} to {vector(element)}")

    def select(self, condition: str, a: str, b: str) -> str:
        return self.add(type_of(a), f"select {condition}, {a}, {b}")

    def call(self, type: str, intrinsic: str, *arguments: str) -> str:
        return self.add(type, f"call {type} @llvm.{intrinsic}({', '.join(arguments)})")

    def broadcast(self, x: str) -> str:
        type = vector(type_of(x))
        first = self.add(type, f"insertelement {type} poison, {x}, i32 0")
        return self.add(type, f"shufflevector {first}, {first}, {vector('i32')} zeroinitializer")

    def gather(self, element: str, base: str, offsets: str, unit: str = "i8") -> str:
        places = self.add(vector("ptr"), f"getelementptr {unit}, {base}, {offsets}")
        type, every = vector(element), splat(vector("i1"), 1)
        return self.call(type, "masked.gather", places, "i32 1", every, f"{type} poison")

    def constant(self, number: Any, dtype: np.dtype[Any]) -> str:
        bits = int(np.asarray(number, dtype).view(f"u{dtype.itemsize}"))
        if dtype.kind == "b":
            return splat(vector("i1"), bits)
        return self.convert(
            "bitcast", splat(vector(f"i{8 * dtype.itemsize}"), bits), element(dtype)
        )


def type_of(value: str) -> str:
    return value[: value.index(">") + 1] if value[0] == "<" else value.partition(" ")[0]


def splat(type: str, number: int) -> str:
    return f"{type} splat ({type[1:-1].rpartition(' ')[2]} {number})"


def cast(code: Code, x: str, source: np.dtype[Any], target: np.dtype[Any]) -> str:
    if source == target:
        return x
    if is_half(source) or is_half(target):
        if np.float32 not in (source, target):
            raise Unsupported
        return _widened(code, x, source) if is_half(source) else _narrowed(code, x, target)
    if target.kind == "b":
        return code.apply(
            "fcmp une" if source.kind == "f" else "icmp ne", x, code.constant(0, source)
        )
    is_signed, is_wider = (
        source.kind == "i",
        target.itemsize > source.itemsize or source.kind == "b",
    )
    if source.kind == "f":
        if target.kind != "f":  # each CPU has its own answer for what is out of range
            raise Unsupported
        operator = "fpext" if is_wider else "fptrunc"
    elif target.kind == "f":
        operator = "sitofp" if is_signed else "uitofp"
    elif is_wider:
        operator = "sext" if is_signed else "zext"
    else:
        operator = "trunc" if target.itemsize < source.itemsize else "bitcast"
    return code.convert(operator, x, element(target))


def _widened(code: Code, x: str, half: np.dtype[Any]) -> str:
    if half == np.float16:
        return code.convert("fpext", code.convert("bitcast", x, "half"), "float")
    return code.convert("bitcast", code.apply("shl", code.convert("zext", x, "i32"), 16), "float")


def _narrowed(code: Code, x: str, half: np.dtype[Any]) -> str:
    if half == np.float16:
        return code.convert("bitcast", code.convert("fptrunc", x, "half"), "i16")
    bits = code.convert("bitcast", x, "i32")
    is_odd = code.apply("and", code.apply("lshr", bits, 16), 1)
    rounded = code.apply("add", code.apply("add", bits, 0x7FFF), is_odd)
    kept = code.select(code.apply("fcmp uno", x, x), code.apply("or", bits, 0x400000), rounded)
    return code.convert("trunc", code.apply("lshr", kept, 16), "i16")


def ufunc(code: Code, step: Step, sources: list[Step], operands: list[str]) -> str | None:
    """None leaves it to numpy, and writes nothing."""
    name, dtype, x = step.detail.__name__, sources[0].dtype, operands[0]
    if is_half(dtype) or any(source.dtype != dtype for source in sources):
        return None
    if operator := _OPERATORS[dtype.kind].get(name):
        return code.apply(operator.format("s" if dtype.kind == "i" else "u"), *operands)
    if dtype.kind == "f":
        return _on_floats(code, step, operands)
    if name == "invert" or (name == "logical_not" and dtype.kind == "b"):
        return code.apply("xor", x, -1)
    if name in ("maximum", "minimum"):
        return code.call(type_of(x), f"{'s' if dtype.kind == 'i' else 'u'}{name[:3]}", *operands)
    if name in ("left_shift", "right_shift") and sources[1].kind == "constant":
        operator = "shl" if name == "left_shift" else "ashr" if dtype.kind == "i" else "lshr"
        is_defined = 0 <= np.frombuffer(sources[1].detail, dtype)[0] < 8 * dtype.itemsize
        return code.apply(operator, *operands) if is_defined else None
    return None


def _on_floats(code: Code, step: Step, operands: list[str]) -> str | None:
    name, x = step.detail.__name__, operands[0]
    if name in _INTRINSICS:
        return code.call(type_of(x), _INTRINSICS[name], x)
    if name == "sign":
        for test, number in (("ogt", 1), ("olt", -1), ("oeq", 0)):
            holds = code.apply(f"fcmp {test}", operands[0], code.constant(0, step.dtype))
            x = code.select(holds, code.constant(number, step.dtype), x)
        return x
    if step.detail is CLIP:
        for test, limit in zip(("olt", "ogt"), operands[1:], strict=True):
            is_past = code.apply(f"fcmp {test}", x, limit)
            x = code.select(
                code.apply("fcmp uno", limit, limit), limit, code.select(is_past, limit, x)
            )
        return x
    return None
