"""Translates PTX into C. An instruction that it does not know, such as an atomic, is an error."""

import re

_TYPE = re.compile(r"[busf](8|16|32|64)|pred")
_SPECIAL = {"%tid.x": "thread->id", "%ctaid.x": "block", "%ntid.x": "block_size"}
_ROUNDING = {"rm": 0x400, "rp": 0x800, "rz": 0xC00}
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

# a, b and c are the operands, and {t} is their type.
_ANY = {
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "mad": "a * b + c",
    "neg": "-a",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
}
_ON_INTEGERS = _ANY | {
    "abs": "a < 0 ? -a : a",
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
    "not": "~a",
    "div": "b ? ({wide})a / b : -1",
    "rem": "b ? ({wide})a % b : -1",
    "clz": "a ? __builtin_clzl(a) - 64 + {bits} : {bits}",
}
_ON_FLOATS = _ANY | {
    "div": "a / b",
    "rcp": "1 / a",
    "abs": "__builtin_fabs{f}(a)",
    "min": "__builtin_fmin{f}(a, b)",
    "max": "__builtin_fmax{f}(a, b)",
    "fma": "__builtin_fma{f}(a, b, c)",
    "sqrt": "__builtin_sqrt{f}(a)",
    "rsqrt": "1 / __builtin_sqrt(a)",
    "ex2": "__builtin_exp2(a)",
    "lg2": "__builtin_log2(a)",
    "copysign": "__builtin_copysign{f}(b, a)",
}


class _Function:
    def __init__(self, symbols, is_entry):
        self.symbols, self.is_entry = dict(symbols), is_entry
        self.registers, self.size, self.barriers = {}, 0, 0

    def reserve(self, size):
        self.size += -(-size // 8)
        return f"R[{self.size - -(-size // 8)}]"

    def bits(self, operand):
        if re.fullmatch(r"0[fd][0-9A-F]+", operand):
            return f"0x{operand[2:]}ul"
        if re.fullmatch(r"-?(0x)?[0-9A-Fa-f]+U?", operand) and operand.lstrip("-")[0].isdigit():
            return f"{int(operand.rstrip('U'), 0) % 2**64}ul"
        if operand in self.symbols or operand in _SPECIAL:
            return self.symbols.get(operand) or _SPECIAL[operand]
        if operand not in self.registers:
            self.registers[operand] = self.reserve(8)
        return self.registers[operand]

    def read(self, operand, type):
        return f"BITS({type}, {self.bits(operand)})"

    def write(self, operand, type, value):
        number = f"STORED({type}, {value})" if type[0] == "f" else f"({type})({value})"
        return f"{self.bits(operand)} = {number};"

    def memory(self, operand, type, space):
        base, _, offset = operand.strip("[]").partition("+")
        place = f"{self.bits(base)} + {offset or 0}"
        return f"(({type} *)({f'shared + (u32)({place})' if 'shared' in space else place}))"

    def statement(self, text):
        if found := re.fullmatch(r"\.(?:param|local) .*?\.b(\d+)\s+(\w+)(?:\[(\d+)\])?", text):
            room = self.reserve(int(found[1]) // 8 * int(found[3] or 1))
            self.symbols[found[2]] = f"(u64)&{room}"
            return ""
        if text.startswith("."):
            return ""
        if found := re.fullmatch(r"@(!?)(\S+)\s+(.*)", text):
            return f"if ({found[1]}({self.bits(found[2])} & 1)) {{ {self.statement(found[3])} }}"
        code, _, rest = text.partition(" ")
        name, *options = code.split(".")
        types = [x.replace("b", "u").replace("pred", "u8") for x in options if _TYPE.fullmatch(x)]
        operands = re.findall(r"\{[^}]*\}|[^,()\s]+", rest)
        own = getattr(self, f"_{name}", None)
        return (
            own(options, types, *operands) if own else self.compute(name, options, types, *operands)
        )

    def compute(self, name, options, types, target, *operands):
        (type,), bits = types, int(types[0][1:])
        wide = f"{type[0]}{2 * bits}"
        given = "".join(
            f"{type} {x} = {self.read(y, type)}; " for x, y in zip("abc", operands, strict=False)
        )
        if type[0] == "f":
            value = _ON_FLOATS[name].format(f="f" * (bits == 32))
            value = _rounded(f"({type})({value})", options)
            if "sat" in options:
                value = f"__builtin_fmin(__builtin_fmax({value}, 0), 1)"
        elif "wide" in options:
            value, type = f"({wide})a * b", wide
            value += f" + {self.read(operands[2], wide)}" if name == "mad" else ""
        elif name in ("mul", "mad", "madc", "add", "addc", "sub", "subc"):
            product = f"({type})(({wide})a * b >> {bits * ('hi' in options)})"
            first, second = (product, "c" if name != "mul" else "0") if name[0] == "m" else "ab"
            sign, carried = "-" if name[0] == "s" else "+", "carry" if name[-1] == "c" else "0"
            given += f"{wide} total = ({wide}){first} {sign} {second} {sign} {carried}; "
            given += f"carry = total >> {bits} & 1; " * ("cc" in options)
            value = "total"
        else:
            value = _ON_INTEGERS[name].format(wide=wide, bits=bits)
        return f"{{ {given}{self.write(target, type, value)} }}"

    def _ld(self, options, types, targets, place):
        memory = self.memory(place, types[0], options)
        return "".join(
            self.write(x, types[0], f"{memory}[{at}]") for at, x in enumerate(_vector(targets))
        )

    def _st(self, options, types, place, sources):
        memory = self.memory(place, types[0], options)
        return "".join(
            f"{memory}[{at}] = {self.read(x, types[0])};" for at, x in enumerate(_vector(sources))
        )

    def _mov(self, options, types, targets, sources):
        targets, sources = _vector(targets), _vector(sources)
        width = int(types[0][1:]) // max(len(targets), len(sources))
        parts = (
            f"(u64){self.read(x, f'u{width}')} << {at * width}" for at, x in enumerate(sources)
        )
        whole = " | ".join(parts) if len(sources) > 1 else self.bits(sources[0])
        return "".join(
            f"{self.bits(x)} = ({whole}) >> {at * width};" for at, x in enumerate(targets)
        )

    def _cvta(self, options, types, target, source):
        assert "shared" not in options
        return self._mov(options, types, target, source)

    def _cvt(self, options, types, target, source):
        new, old = types
        value = self.read(source, old)
        for option in _TO_WHOLE.keys() & options:
            value = f"__builtin_{_TO_WHOLE[option]}({value})"
        if old[0] == "f" != new[0]:
            top = 2 ** (int(new[1:]) - 1)
            low, high = (-top, top) if new[0] == "s" else (0, 2 * top)
            nan = top if "64" in old + new else 0
            limited = (
                f"x != x ? {nan}ul : x < {low}. ? {low % 2**64}ul : x >= {high}. ? {high - 1}ul"
            )
            value = f"({{ f64 x = {value}; {limited} : ({new})x; }})"
        elif "sat" in options:
            assert new[0] == "f"
            value = f"__builtin_fmin(__builtin_fmax({value}, 0), 1)"
        return self.write(target, new, _rounded(f"({new})({value})", options))

    def _setp(self, options, types, target, a, b):
        (relation, _), a, b = options, self.read(a, types[0]), self.read(b, types[0])
        unordered = f"__builtin_isunordered({a}, {b})" if types[0][0] == "f" else "0"
        if relation in ("nan", "num"):
            return self.write(target, "u8", "!" * (relation == "num") + unordered)
        holds = f"{a} {_RELATIONS[relation[:2]]} {b}"
        return self.write(target, "u8", f"{unordered} ? {int(relation[2:] == 'u')} : {holds}")

    def _selp(self, options, types, target, a, b, condition):
        return (
            f"{self.bits(target)} = {self.bits(condition)} & 1 ? {self.bits(a)} : {self.bits(b)};"
        )

    def _shl(self, options, types, target, a, count, sign="<<"):
        count, wide = self.read(count, "u32"), f"{types[0][0]}128"
        shifted = f"({wide}){self.read(a, types[0])} {sign} ({count} < 64 ? {count} : 64)"
        return self.write(target, types[0], shifted)

    def _shr(self, options, types, target, a, count):
        return self._shl(options, types, target, a, count, ">>")

    def _bfi(self, options, types, target, field, a, start, length):
        start = self.read(start, "u8")
        mask = f"((((u128)1 << {self.read(length, 'u8')}) - 1) << {start})"
        inserted = f"{self.bits(a)} & ~{mask} | {self.bits(field)} << {start} & {mask}"
        return self.write(target, types[0], inserted)

    def _bfe(self, options, types, target, a, start, length):
        length, wide = self.read(length, "u8"), f"{types[0][0]}128"
        top = f"(u128){self.read(a, types[0])} << (128 - {self.read(start, 'u8')} - {length})"
        return self.write(target, types[0], f"({wide})({top}) >> (128 - {length})")

    def _prmt(self, options, types, target, a, b, selector):
        """Each half byte of the selector picks one of the eight bytes of a and b."""
        assert options == ["b32"] and not int(selector.rstrip("U"), 0) & 0x8888
        both = f"({self.read(a, 'u32')} | {self.bits(b)} << 32)"
        picks = (f"({self.bits(selector)} >> {4 * at} & 7)" for at in range(4))
        parts = (f"({both} >> 8 * {pick} & 255) << {8 * at}" for at, pick in enumerate(picks))
        return self.write(target, "u32", " | ".join(parts))

    def _bra(self, options, types, label):
        return f"goto {label};"

    def _bar(self, options, types, number):
        assert self.is_entry
        self.barriers += 1
        return f"thread->resume = {self.barriers}; return; case {self.barriers}:;"

    def _ret(self, options, types):
        return "thread->resume = ENDED; return;" if self.is_entry else "return;"

    def _call(self, options, types, result, function, *given):
        return f"{function}({', '.join(map(self.bits, (result, *given)))});"

    def body(self, text):
        lines = []
        for piece in re.sub(r"(?m)^\s*[{}]\s*$", "", text).split(";"):
            piece = " ".join(piece.split())
            while found := re.match(r"(\$\w+): ?|[{}] ?", piece):
                lines.append(f"{found[1]}:;" if found[1] else "")
                piece = piece[found.end() :]
            lines.append(piece and self.statement(piece))
        return "\n".join(lines)


def _vector(operand):
    return re.findall(r"[^{},\s]+", operand)


def _rounded(value, options):
    for mode in _ROUNDING.keys() & options:
        return f"({{ fesetround({_ROUNDING[mode]}); __auto_type y = {value}; fesetround(0); y; }})"
    return value


def translated(ptx):
    assert ".target sm_90" in ptx
    ptx = re.sub(r"//.*", "", ptx)
    lines, symbols, used = ['#include "device.h"'], {}, 0
    for name, size in re.findall(r"\.shared \.align \d+ \.b8 (\w+)\[(\d+)\]", ptx):
        symbols[name], used = str(used), used + -(-int(size) // 16) * 16
    assert used <= 48 * 1024, "a block cannot have so much shared memory"
    for name, content in re.findall(r"\.global \.align \d+ \.b8 (\w+)(\[\d+\] = \{.*\})", ptx):
        symbols[name] = f"(u64){name}"
        lines.append(f"static u8 {name}{content};")
    for header, text in re.findall(r"(?ms)^(\.func[^;{]*)^\{(.*?)^\}", ptx):
        name = re.search(r"\) (\w+)", header)[1]
        given = re.findall(r"\.param .*?(\w+)(?:\[\d+\])?\s*[,)\n]", header)
        function = _Function(symbols | dict(zip(given, given, strict=True)), is_entry=False)
        body = function.body(text)
        signature = f"static void {name}({', '.join(f'u64 {x}' for x in given)})"
        lines.insert(1, f"{signature};")
        lines.append(f"{signature} {{ u64 R[{function.size}];\n{body} }}")
    ((name, header, text),) = re.findall(r"(?ms)\.entry (\w+)(.*?)^\{(.*?)^\}", ptx)
    given = re.findall(r"\.param \.[uf]64 (\w+)", header)
    assert len(given) == header.count(".param "), "the engine passes eight bytes for each argument"
    function = _Function(symbols | {x: f"(u64)arguments[{at}]" for at, x in enumerate(given)}, True)
    return "\n".join(
        [
            *lines,
            "static void entry(Thread *thread) { u64 *R = thread->registers;",
            f"switch (thread->resume) {{ case 0:;\n{function.body(text)} }} }}",
            f"void {name}(u32 blocks, u32 threads, void **given) {{",
            f"run(blocks, threads, given, {function.size}); }}",
            f"void *the_kernel = {name};",
        ]
    )
