"""How an op is declared: its formula, with its type, gradient, sharding and cases beside it."""

import enum
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from refflow.core import dtypes as all_dtypes
from refflow.core import registry
from refflow.core.axes import EACH, Roles, parse
from refflow.core.cases import Cases, Extent
from refflow.core.dtypes import DType, DTypeError
from refflow.core.errors import RefflowError
from refflow.core.sharding import B, P, Signature, linear, never_chosen
from refflow.core.traits import (
    FLOAT32,
    FOLLOWS,
    HALF,
    Family,
    Parameters,
    Precision,
    Role,
)
from refflow.core.value import Operand, Shape, TensorType, Value

Attrs = dict[str, Any]
Returned = TypeVar("Returned")
Function = TypeVar("Function", bound=Callable[..., Any])
Fetch = Callable[[Sequence[Value], Attrs, Value], Any]
AxesRule = Callable[..., str]
"""Gives the roles of the axes where they depend on the input types or on the attributes."""

OWN = Family("own", FLOAT32)
"""The family of ops that name none. As in OneFlow, one that is not known to be safe is float32."""


class Vjp(NamedTuple):
    """The gradient of one input, and how to fetch each argument that it names after `dy`."""

    function: Callable[..., Any]
    fetches: tuple[Fetch, ...]
    result_at: int | None


class Op(Generic[Returned]):
    """A pure function of tensors (positional parameters) and attributes (keyword-only ones).

    Its traits are declared: an input's `Role` and an attribute that holds a `DType` by their
    annotations, and the rest by keyword.
    """

    dispatch: Callable[..., Any]
    """The one hook through which every call goes. It is `refflow.runtime.dispatch.apply`."""

    def __init__(
        self,
        formula: Callable[..., Any],
        *,
        name: str | None = None,
        family: Family = OWN,
        precision: Precision | None = None,
        axes: str | AxesRule | None = None,
        dtypes: Sequence[DType] = all_dtypes.FLOATS,
        is_rank_dependent: bool = False,
        law: str = "",
        least_size: int = 1,
    ) -> None:
        """`axes` is in the notation of `refflow.core.axes`. `precision` defaults to the family's.

        An op that `is_rank_dependent` is meant to give other values when its input is split.

        A backend may draw a random op from its own generator if it has a `law`, which names what
        is checked instead. On axes shorter than `least_size`, frameworks disagree.
        """
        parameters = Parameters.of(formula)
        self.formula = formula
        self.name = name or formula.__name__.rstrip("_")
        self.family = family.name
        self.precision = precision or family.precision
        self.inherits_precision = False
        self.dtypes = tuple(dtypes)
        self.is_rank_dependent = is_rank_dependent
        self.axes = axes
        self.law, self.least_size = law, least_size
        self.is_variadic = parameters.variadic is not None
        self.input_names = (*parameters.positional, *filter(None, [parameters.variadic]))
        self.attr_names = parameters.keywords
        self.defaults: Attrs = formula.__kwdefaults__ or {}
        self.roles = self._input_roles(parameters)
        self.dtype_attrs = self._dtype_attrs(parameters)
        self.vjps: dict[int, Vjp] = {}
        self.sharding_rule: Callable[..., list[Signature]] | None = None
        self.shard_formula: Callable[..., Returned] | None = None
        self.step_rule: Callable[..., Sequence[float]] | None = None
        self.agreement: Callable[..., bool] | None = None
        self.case_generators: list[Callable[[Extent], Cases]] = []
        if not isinstance(self.precision, Precision):
            raise self._refusal("`precision=` is HALF, FLOAT32 or FOLLOWS, of refflow.core.traits")
        if self.precision is HALF and not any(dtype.is_half for dtype in dtypes):
            raise self._refusal("it cannot be lowered to half precision, which it does not take")
        if axes is None and family is not OWN:
            raise self._refusal(
                'it needs `axes=`, such as "... [n]@axis -> ... n@axis" for an op along one axis;'
                " refflow.core.axes explains the notation"
            )
        if isinstance(axes, str):
            self._check_axes(axes)
        registry.register(self)

    def __call__(self, *operands: Operand | None, **attrs: Any) -> Returned:
        result: Returned = Op.dispatch(self, operands, attrs)
        return result

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    @property
    def definition(self) -> str:
        return inspect.getdoc(self.formula) or ""

    def role(self, index: int) -> Role:
        return self.roles[min(index, len(self.roles) - 1)]

    def input_name(self, index: int) -> str:
        last = len(self.input_names) - 1
        if self.is_variadic and index >= last:
            return f"{self.input_names[last]}[{index - last}]"
        return self.input_names[index] if index <= last else f"operand {index}"

    def inputs_as(self, role: Role) -> list[str]:
        return [name for name, own in zip(self.input_names, self.roles, strict=True) if own is role]

    def axis_roles(
        self, inputs: Sequence[TensorType], attrs: Attrs, results: Sequence[Shape] = ()
    ) -> Roles:
        """What each axis is in a valid call."""
        if self.axes is None:
            raise RefflowError(f"the op {self.name} declares no `axes=`")
        text = self.axes if isinstance(self.axes, str) else self.axes(*inputs, **attrs)
        try:
            return parse(text).roles([x.shape for x in inputs], attrs, results)
        except RefflowError as error:
            raise RefflowError(f"the op {self.name} declares axes={text!r}: {error}") from None

    def vjp(self, *input_names: str) -> Callable[[Function], Function]:
        """Declares the gradient of the named inputs, written in other ops.

        The function's first parameter, `dy`, is the gradient of the result. The others, all
        positional, name what it needs, and only that is kept for it: an input, an attribute or all
        `attrs`, or `<input>_shape`, `_dtype` or `_layout`. A parameter annotated `Result` gets the
        result, as does a bare `y` where that can mean nothing else. What it gives is summed over
        broadcast axes and cast to the input's dtype. For `*inputs` it gives the gradients of them
        all.
        """
        if not input_names or not all(isinstance(name, str) for name in input_names):
            raise self._refusal(f'a gradient names its input: `@{self.name}.vjp("x")`')

        def declare(function: Function) -> Function:
            wanted = Parameters.of(function)
            if wanted.keywords:
                raise self._refusal("a gradient takes attributes by position too, without the `*`")
            fetches = tuple(self._fetch(name, wanted.role(name)) for name in wanted.positional[1:])
            rule = Vjp(function, fetches, fetches.index(_result) if _result in fetches else None)
            self.vjps.update(dict.fromkeys(map(self._position, input_names), rule))
            return function

        return declare

    def sharding(self, rule: Function) -> Function:
        """Declares the signatures, from the input types and attributes. All-B is implied."""
        self.sharding_rule = rule
        return rule

    def shards_by_axes(self, linear_in: Sequence[str] = (), offered: str | None = None) -> None:
        """Derives the signatures from the roles of the axes, and from where the op is linear.

        Each entry of `linear_in` names inputs in which, together, it is: "a b". If OneFlow has not
        all the signatures, or has them in another order, `offered` names their axes, and `P`.
        """
        if self.axes is None:
            raise self._refusal("it cannot be sharded by axes that it does not declare")
        groups = [list(map(self._position, names.split())) for names in linear_in]
        last = len(self.input_names) - 1

        def derived_sharding(*inputs: TensorType, **attrs: Any) -> list[Signature]:
            by_axis = self.axis_roles(inputs, attrs).signatures()
            found = [(axis.name, signature) for axis, signature in by_axis.items()]
            for group in groups:
                sbps = (P if min(at, last) in group else B for at in range(len(inputs)))
                found += [("P", signature) for signature in linear(*sbps)]
            if offered is None:
                return [signature for _, signature in found]
            chosen = [s for wanted in offered.split() for name, s in found if name == wanted]
            return chosen + never_chosen(s for name, s in found if name not in offered.split())

        self.sharding(derived_sharding)

    def on_shard(self, formula: Function) -> Function:
        """Declares what to run on a shard in place of the op. It is given the `Shard` first."""
        self.shard_formula = formula
        return formula

    def at_step(self, rule: Function) -> Function:
        """Declares an update's last operands at a step, counted from 1, given the attributes."""
        self.step_rule = rule
        return rule

    def cases(self, generator: Function) -> Function:
        """Adds calls from which the goldens and the gradient and signature tests are made."""
        self.case_generators.append(generator)
        return generator

    def judged(self, rule: Function) -> Function:
        """Declares, from the input types and attributes, the calls on which frameworks agree.

        The op still answers the others, but no large case is made of one.
        """
        self.agreement = rule
        return rule

    def check_dtype(self, dtype: DType) -> None:
        if dtype not in self.dtypes:
            taken = ", ".join(own.name for own in self.dtypes)
            raise DTypeError(f"it takes {taken}, not {dtype.name}")

    def _refusal(self, cause: str) -> RefflowError:
        return RefflowError(f"the op {self.name} cannot be declared: {cause}")

    def _position(self, name: str) -> int:
        if name not in self.input_names:
            raise self._refusal(
                f"it has no input named {name!r} (its inputs: {_listed(self.input_names)})"
            )
        return self.input_names.index(name)

    def _check_axes(self, text: str) -> None:
        notation = parse(text)
        if len(notation.inputs) > max(len(self.input_names), 1):
            raise self._refusal(
                f"its axes {text!r} are those of more inputs than it has (its inputs:"
                f" {_listed(self.input_names)}); commas separate inputs, and spaces separate axes"
            )
        if unknown := notation.attributes - set(self.attr_names):
            raise self._refusal(
                f"its axes {text!r} lie at {min(unknown)!r}, which is no attribute (its attributes,"
                f" the parameters after `*`: {_listed(self.attr_names)})"
            )

    def _input_roles(self, parameters: Parameters) -> tuple[Role, ...]:
        roles = list(map(parameters.role, self.input_names))
        for position, (name, role) in enumerate(zip(self.input_names, roles, strict=True)):
            if role is None and name in ("index", "like", "base"):
                raise self._refusal(
                    f"a name gives an input no role: write `{name}: {name.title()}` if it has that"
                    f" one, or else `{name}: Data`, with the types of refflow.core.traits"
                )
            if role and (role is Role.RESULT or (position and role is Role.BASE)):
                raise self._refusal(f"its input {name!r} cannot be a {role.name.title()}")
        return tuple([role or Role.DATA for role in roles])

    def _dtype_attrs(self, parameters: Parameters) -> frozenset[str]:
        written = parameters.annotations
        found = frozenset(
            name
            for name in self.attr_names
            if DType in written.get(name, ()) or isinstance(self.defaults.get(name), DType)
        )
        for name in self.attr_names:
            if name.endswith("dtype") and name not in found and name not in written:
                raise self._refusal(f"a name does not make a dtype: write `{name}: DType`")
        return found

    def _fetch(self, name: str, role: Role | None) -> Fetch:
        """What a gradient rule's parameter stands for. It must have exactly one meaning."""
        if role is Role.RESULT:
            return _result
        meanings: dict[str, Fetch] = {}
        owner, _, field = name.rpartition("_")
        if name in self.input_names:
            meanings["an input"] = self._of_input(self._position(name), "")
        if role is None and owner in self.input_names and field in ("shape", "dtype", "layout"):
            meanings[f"the {field} of {owner}"] = self._of_input(self._position(owner), field)
        if role is None and name in self.attr_names:
            meanings["an attribute"] = lambda inputs, attrs, result: attrs[name]
        if role is None and name == "attrs":
            meanings["all the attributes"] = lambda inputs, attrs, result: attrs
        if role is None and name == "y":
            meanings["the result"] = _result
        if not meanings:
            raise self._refusal(
                f"a gradient asks for {name!r}, which it lacks. A gradient takes `dy` first, then"
                f" any of: an input ({_listed(self.input_names)}), an attribute"
                f" ({_listed(self.attr_names)}), `attrs`, `<input>_shape`, `<input>_dtype`,"
                " `<input>_layout`, or the result as `y: Result`"
            )
        if len(meanings) > 1:
            raise self._refusal(
                f"a gradient asks for {name!r}, which is {' and '.join(meanings)}: annotate it as"
                " `Data` for an input or as `Result`, with the types of refflow.core.traits"
            )
        return next(iter(meanings.values()))

    def _of_input(self, at: int, field: str) -> Fetch:
        if self.is_variadic and at == len(self.input_names) - 1:
            return lambda inputs, *_: [getattr(x, field) if field else x for x in inputs[at:]]
        if field:
            return lambda inputs, attrs, result: getattr(inputs[at], field)
        return lambda inputs, attrs, result: inputs[at] if at < len(inputs) else None


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) or "none"


def _result(inputs: Sequence[Value], attrs: Attrs, result: Value) -> Value:
    return result.with_node(None)


class Kind(enum.Enum):
    """What a primitive does to numbers. Engines derive kernels and error bounds from it."""

    ELEMENTWISE = "a function of one element of each broadcast input, written in numpy ufuncs"
    VIEW = "the input's own memory under other strides"
    COPY = "each element of the result is an element of an input, or a constant"
    SUM = "sums of products that take one element of each input that is not an index"
    PRODUCT = "products of the input's elements"
    FOURIER = "a discrete Fourier transform, whose error is bounded in norm"
    INDEX = "integers that depend on positions, or on the order of the input"
    HOST = "work on files or bytes, which runs on the host under every engine"


class Primitive(Op[Value]):
    """An op with a numpy formula and one result."""

    type_rule: Callable[..., TensorType]

    def __init__(
        self,
        formula: Callable[..., Any],
        kind: Kind,
        *,
        ulps: float = 0.5,
        is_dynamic: bool = False,
        is_unbiased: bool = False,
        **options: Any,
    ) -> None:
        """`ulps` is the error allowed to a right kernel. A dynamic type is only an upper bound.

        If it `is_unbiased`, each element has roundings of its own, which lean neither way. A scan
        shares its roundings, and the approximation behind an elementary function may lean.
        """
        if not options.keys() & {"family", "precision"}:
            if kind is Kind.SUM:
                raise RefflowError(
                    f"the op {formula.__name__} cannot be declared: a sum needs `precision=HALF` if"
                    " it is a matrix product, or else `FLOAT32`, from refflow.core.traits"
                )
            options["precision"] = FLOAT32 if kind in (Kind.ELEMENTWISE, Kind.PRODUCT) else FOLLOWS
        if kind is Kind.ELEMENTWISE:
            options.setdefault("axes", EACH)
        super().__init__(formula, **options)
        self.kind = kind
        self.ulps = ulps
        self.is_dynamic = is_dynamic
        self.is_unbiased = is_unbiased
        self.known_types: dict[Any, TensorType] = {}

    def result_type(self, rule: Function) -> Function:
        """Declares the shape and dtype of the result. The rule refuses bad arguments."""
        self.type_rule = rule
        return rule


class Composite(Op[Returned]):
    """An op whose formula calls other ops. It inherits whatever it does not declare."""

    def __init__(
        self,
        formula: Callable[..., Returned],
        *,
        widens: bool = False,
        is_pointwise: bool = False,
        **options: Any,
    ) -> None:
        """One that `widens` computes half precision in float32, and rounds once.

        In one that `is_pointwise`, each element depends only on its position and on the inputs
        there, so it may be computed on any part alone.
        """
        if is_pointwise:
            options.setdefault("axes", EACH)
        super().__init__(formula, **options)
        self.inherits_precision = not options.keys() & {"family", "precision"}
        self.widens = widens
        self.is_pointwise = is_pointwise
        self.variants: list[Callable[..., Returned | None]] = []

    def variant(self, formula: Function) -> Function:
        """Declares another sound way to compute the op, which gives None where it does not apply.

        The error bound admits each of them.
        """
        self.variants.append(formula)
        return formula


def primitive(kind: Kind, **options: Any) -> Callable[[Callable[..., Any]], Primitive]:
    """Declares an op by its numpy formula. The options are those of `Primitive` and of `Op`."""
    return lambda formula: Primitive(formula, kind, **options)


def composite(**options: Any) -> Callable[[Callable[..., Returned]], Composite[Returned]]:
    """Declares an op written in other ops. The options are those of `Composite` and of `Op`."""
    return lambda formula: Composite(formula, **options)


def as_tuple(result: Value | tuple[Value, ...]) -> tuple[Value, ...]:
    return result if isinstance(result, tuple) else (result,)
