"""Cases as files to take elsewhere, and the folder of results that comes back."""

import json
from collections.abc import Iterable
from pathlib import Path

import safetensors.numpy

from conformance.judging.judge import Answer
from conformance.running.protocol import (
    MAX_MESSAGE,
    Abilities,
    Backend,
    BackendError,
    read_results,
    request_for,
)
from refflow.io.golden import Golden


def export(folder: Path, goldens: Iterable[Golden]) -> int:
    """Writes the requests of the line protocol, with paths that are relative to the folder."""
    lines = []
    for golden in goldens:
        request, tensors = request_for(golden)
        paths = {"inputs": f"{golden.id}.inputs.safetensors", "results": f"{golden.id}.safetensors"}
        (folder / paths["inputs"]).parent.mkdir(parents=True, exist_ok=True)
        (folder / paths["inputs"]).write_bytes(safetensors.numpy.save(tensors))
        lines.append(json.dumps(request | paths) + "\n")
    (folder / "requests.jsonl").write_text("".join(lines), "utf-8")
    return len(lines)


class ResultsFolder(Backend):
    """`<id>.safetensors` holds results, and `<id>.refused` or `<id>.crashed` a message."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise BackendError(f"there is no folder {folder}")
        self._folder = folder

    def abilities(self) -> Abilities:
        return Abilities()

    def ask(self, golden: Golden) -> Answer:
        for status in ("crashed", "refused"):
            if (path := self._folder / f"{golden.id}.{status}").is_file():
                with path.open(encoding="utf-8-sig", errors="replace") as file:
                    return Answer(status, file.read(MAX_MESSAGE).strip())
        if (path := self._folder / f"{golden.id}.safetensors").is_file():
            return read_results(path)
        return Answer("unsupported", "the folder has no result for it")
