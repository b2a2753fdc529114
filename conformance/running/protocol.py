"""What passes between the runner and a backend, whichever way it comes in."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from conformance import worker
from conformance.cases.pieces import handed_over
from conformance.judging.judge import Answer
from refflow.core.dtypes import Array
from refflow.core.errors import FormatError, RefflowError
from refflow.core.graph import Json
from refflow.dist.layout import MAX_RANKS
from refflow.io.golden import Golden, contents_of, layout_to_json, to_storage

MAX_MESSAGE = 4000


class BackendError(RefflowError):
    """The backend ended, hung or broke the protocol."""


@dataclass
class Abilities:
    """What a backend says of itself. It is not asked for more."""

    decompose: bool = False
    gradients: bool = True
    ranks: int = MAX_RANKS

    @classmethod
    def of(cls, greeting: Json) -> "Abilities":
        said: Json = {k: greeting.get(k, default) for k, default in worker.ABILITIES.items()}
        for name, value in said.items():
            if not isinstance(value, int):
                kind = "a whole number" if name == "ranks" else "true or false"
                raise BackendError(f"the backend's `{name}` must be {kind}, not {value!r:.200}")
        return cls(**said)


class Backend(ABC):
    @abstractmethod
    def abilities(self) -> Abilities: ...

    @abstractmethod
    def ask(self, golden: Golden) -> Answer: ...

    def launch(self) -> None:  # noqa: B027 - most are ready at once
        """Lets it start up while the runner does something else."""

    def close(self) -> None:  # noqa: B027 - most have nothing to release
        """May be called from another thread, to end a case that is running."""


class InProcess(Backend):
    """An adapter that is trusted not to crash or hang, without the cost of a process."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter

    def abilities(self) -> Abilities:
        return Abilities.of(worker.greeting(self._adapter))

    def ask(self, golden: Golden) -> Answer:
        reply, tensors = worker.respond(self._adapter, *request_for(golden))
        return Answer(reply["status"], reply.get("message", ""), tensors)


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
        return Answer("ok", tensors=safetensors.numpy.load(contents_of(path)))
    except (OSError, FormatError, safetensors.SafetensorError) as error:
        return Answer("crashed", f"its results cannot be read: {error}")
    except KeyError as error:
        return Answer("crashed", f"its results have dtype {error}; bfloat16 is sent as U16")
