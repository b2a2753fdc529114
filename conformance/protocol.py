"""What passes between the runner and a backend, whichever way it comes in."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import safetensors
import safetensors.numpy

from conformance.pieces import handed_over
from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError
from refflow.core.graph import Json
from refflow.dist.layout import MAX_RANKS
from refflow.io.golden import Golden, layout_to_json, to_storage


class BackendError(RefflowError):
    """The backend ended, hung or broke the protocol."""


@dataclass
class Answer:
    """What came back for one case. Only `ok` has tensors."""

    status: Literal["ok", "refused", "unsupported", "crashed"]
    message: str = ""
    tensors: Mapping[str, Array] = field(default_factory=dict)


@dataclass
class Abilities:
    """What a backend says of itself. It is not asked for more."""

    decompose: bool = False
    gradients: bool = True
    ranks: int = MAX_RANKS

    @classmethod
    def of(cls, greeting: Json) -> "Abilities":
        ranks = greeting.get("ranks", 0)
        if not isinstance(ranks, int):
            raise BackendError(f"the backend's `ranks` must be a whole number, not {ranks!r}")
        return cls(bool(greeting.get("decompose")), bool(greeting.get("gradients", True)), ranks)


class Backend(ABC):
    @abstractmethod
    def abilities(self) -> Abilities: ...

    @abstractmethod
    def ask(self, golden: Golden) -> Answer: ...

    def close(self) -> None:  # noqa: B027 - most have nothing to release
        """May be called from another thread, to end a case that is running."""


def request_for(golden: Golden) -> tuple[Json, dict[str, Array]]:
    """The case without its answers."""
    request = {
        "id": golden.id,
        "graph": golden.graph.to_json(),
        "cotangents": list(golden.cotangents),
        "differentiate": list(golden.gradients),
        "layouts": {name: layout_to_json(layout) for name, layout in golden.layouts.items()},
    }
    return request, {name: to_storage(x) for name, x in handed_over(golden).items()}


def read_results(path: Path) -> Answer:
    try:
        return Answer("ok", tensors=safetensors.numpy.load(path.read_bytes()))
    except (OSError, safetensors.SafetensorError) as error:
        return Answer("crashed", f"its results cannot be read: {error}")
    except KeyError as error:
        return Answer("crashed", f"its results have dtype {error}; bfloat16 is sent as U16")
