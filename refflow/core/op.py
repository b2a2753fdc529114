"""How an op is declared: its formula, with its type, gradient, sharding and cases beside it."""

import enum
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from refflow.core import dtypes as all_dtypes
from refflow.core import registry
from refflow.core.cases import Cases, Extent
from refflow.core.dtypes import DType
from refflow.core.errors import OpError, RefflowError
from refflow.core.sharding import Signature
from refflow.core.value import Operand, TensorType, Value

Attrs = dict[str, Any]
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
Fetch = Callable[[Sequence[Value], Attrs, Value], Any]

_GROUPS = {
    "true_division": "promotion",
    "vector_norms": "norms",
    "matrix_products": "linalg",
    "resizing": "resampling",
    "grid_sampling": "sampling",
    "class_losses": "losses",
    "gradient_processing": "training",
}
"""The groups of goldens that are not named after their modules."""


class Vjp(NamedTuple):
    """The gradient of one input, and how to fetch each argument that it names after `dy`."""

    function: Callable[..., Any]
    fetches: tuple[Fetch, ...]
    result_at: int | None


class Op(Generic[Result]):
    """A pure function of tensors (positional parameters) and attributes (keyword-only ones).

    An input named `index` holds positions, and one named `like` lends only its type and split.
    One named `base` keeps its split, as the target of an in-place op does in OneFlow.
    """

    dispatch: Callable[..., Any]
    """The one hook through which every call goes. `refflow.runtime` fills it."""

    def __init__(
        self,
        formula: Callable[..., Any],
        *,
        name: str | None = None,
        dtypes: Sequence[DType] = all_dtypes.FLOATS,
        is_rank_dependent: bool = False,
    ) -> None:
        """An op that `is_rank_dependent` is meant to give other values when its input is split."""
        spec = inspect.getfullargspec(formula)
        self.formula = formula
        self.name = name or formula.__name__.rstrip("_")
        self.dtypes = tuple(dtypes)
        self.is_rank_dependent = is_rank_dependent
        self.is_variadic = spec.varargs is not None
        self.input_names = (*spec.args, spec.varargs) if spec.varargs else tuple(spec.args)
        self.attr_names = tuple(spec.kwonlyargs)
        self.defaults: Attrs = spec.kwonlydefaults or {}
        self.vjps: dict[int, Vjp] = {}
        self.sharding_rule: Callable[..., list[Signature]] | None = None
        self.shard_formula: Callable[..., Result] | None = None
        self.case_generators: list[Callable[[Extent], Cases]] = []
        registry.register(self)

    def __call__(self, *operands: Operand | None, **attrs: Any) -> Result:
        result: Result = Op.dispatch(self, operands, attrs)
        return result

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    @property
    def definition(self) -> str:
        return inspect.getdoc(self.formula) or ""

    @property
    def family(self) -> str:
        module = self.formula.__module__.rpartition(".")[2]
        return _GROUPS.get(module, module)

    def input_name(self, index: int) -> str:
        last = len(self.input_names) - 1
        if self.is_variadic and index >= last:
            return f"{self.input_names[last]}[{index - last}]"
        return self.input_names[index] if index <= last else f"operand {index}"

    def vjp(self, *input_names: str) -> Callable[[Function], Function]:
        """Declares the gradient of the named inputs, written in other ops.

        After `dy`, the function names what it needs, and only that is kept for it: an input, an
        attribute or all `attrs`, the result `y`, or `<input>_shape`, `_dtype` or `_layout`. Its
        result is summed over broadcast axes and cast to the input's dtype. For `*inputs` it gives
        the gradients of them all.
        """

        def declare(function: Function) -> Function:
            wanted = inspect.getfullargspec(function).args[1:]
            result_at = wanted.index("y") if "y" in wanted else None
            rule = Vjp(function, tuple(map(self._fetch, wanted)), result_at)
            self.vjps.update({self.input_names.index(name): rule for name in input_names})
            return function

        return declare

    def sharding(self, rule: Function) -> Function:
        """Declares the signatures, from the input types and attributes. All-B is implied."""
        self.sharding_rule = rule
        return rule

    def on_shard(self, formula: Function) -> Function:
        """Declares what to run on a shard in place of the op. It is given the `Shard` first."""
        self.shard_formula = formula
        return formula

    def cases(self, generator: Function) -> Function:
        """Adds calls from which the goldens and the gradient and signature tests are made."""
        self.case_generators.append(generator)
        return generator

    def check_dtype(self, dtype: DType) -> None:
        if dtype not in self.dtypes:
            raise OpError(f"it takes {', '.join(d.name for d in self.dtypes)}, not {dtype.name}")

    def _fetch(self, name: str) -> Fetch:
        if name == "y":
            return lambda inputs, attrs, result: result.with_node(None)
        if name == "attrs":
            return lambda inputs, attrs, result: attrs
        if name in self.attr_names:
            return lambda inputs, attrs, result: attrs[name]
        owner, _, field = (name, "", "") if name in self.input_names else name.rpartition("_")
        if owner not in self.input_names or field not in ("", "shape", "dtype", "layout"):
            raise RefflowError(f"a gradient of {self.name} asks for {name!r}, which it lacks")
        at = self.input_names.index(owner)
        if self.is_variadic and owner == self.input_names[-1]:
            return lambda inputs, *_: [getattr(x, field) if field else x for x in inputs[at:]]
        if field:
            return lambda inputs, attrs, result: getattr(inputs[at], field)
        return lambda inputs, attrs, result: inputs[at] if at < len(inputs) else None


class Kind(enum.Enum):
    """What a primitive does to numbers. Engines derive kernels and error bounds from it."""

    ELEMENTWISE = "a function of one element of each broadcast input, written in numpy ufuncs"
    VIEW = "the input's own memory under other strides"
    COPY = "each element of the result is an element of an input, or a constant"
    SUM = "sums of products that take one element of each input that is not an index"
    PRODUCT = "products of the input's elements"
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
        **options: Any,
    ) -> None:
        """`ulps` is the error allowed to a right kernel. A dynamic type is only an upper bound."""
        super().__init__(formula, **options)
        self.kind = kind
        self.ulps = ulps
        self.is_dynamic = is_dynamic
        self.known_types: dict[Any, TensorType] = {}

    def result_type(self, rule: Function) -> Function:
        """Declares the shape and dtype of the result. The rule refuses bad arguments."""
        self.type_rule = rule
        return rule


class Composite(Op[Result]):
    """An op whose formula calls other ops. It inherits whatever it does not declare."""

    def __init__(
        self,
        formula: Callable[..., Result],
        *,
        widens: bool = False,
        is_pointwise: bool = False,
        **options: Any,
    ) -> None:
        """One that `widens` computes half precision in float32, and rounds once.

        In one that `is_pointwise`, each element depends only on its position and on the inputs
        there, so it may be computed in blocks.
        """
        super().__init__(formula, **options)
        self.widens = widens
        self.is_pointwise = is_pointwise
        self.variants: list[Callable[..., Result]] = []

    def variant(self, formula: Function) -> Function:
        """Declares another sound way to compute the op. The error bound admits each of them."""
        self.variants.append(formula)
        return formula


def primitive(kind: Kind, **options: Any) -> Callable[[Callable[..., Any]], Primitive]:
    return lambda formula: Primitive(formula, kind, **options)


def composite(**options: Any) -> Callable[[Callable[..., Result]], Composite[Result]]:
    return lambda formula: Composite(formula, **options)


def as_tuple(result: Value | tuple[Value, ...]) -> tuple[Value, ...]:
    return result if isinstance(result, tuple) else (result,)
