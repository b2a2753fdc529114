"""`refflow report`: shows stored reports again, and joins those of a run's parts."""

import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from conformance.cli.options import OLD_FILE, SectionedCommand
from conformance.cli.outputs import Outputs, with_outputs
from refflow.core.errors import RefflowError

if TYPE_CHECKING:
    from conformance.reports import Report


@click.command(cls=SectionedCommand)
@click.argument("reports", type=OLD_FILE, nargs=-1, required=True)
@with_outputs
def report(reports: tuple[Path, ...], outputs: Outputs) -> None:
    """Show a report from `check --json`, or join those of every `--part` of a run.

    The exit status is 0 if the backend conforms, 1 if it does not, and 2 if a part is missing.
    """
    from conformance.reports import Report
    from conformance.running.expectations import read_report

    outputs.check_apart_from(reports)
    whole = joined({path: read_report(path, Report.from_json) for path in reports})
    outputs.give(whole)
    sys.exit(0 if whole.conforms else 1)


def joined(parts: Mapping[Path, "Report"]) -> "Report":
    (first_path, first), *_ = parts.items()
    if len(parts) == 1 and "part" not in first.setting:
        return first
    for path, own in parts.items():
        if "part" not in own.setting:
            raise RefflowError(f"{path} is not from a run with --part, so it cannot be joined")
        ours, theirs = _common(first), _common(own)
        if name := next((k for k in ours | theirs if ours.get(k) != theirs.get(k)), None):
            raise RefflowError(
                f"{first_path} and {path} are not parts of one run: their {name} is "
                f"{ours.get(name)!r} and {theirs.get(name)!r}"
            )
    _check_whole(list(parts.values()))
    verdicts = sorted((v for own in parts.values() for v in own.verdicts), key=lambda v: v.id)
    names = dict.fromkeys(name for own in parts.values() for name in own.facts)
    facts = {
        name: " | ".join(dict.fromkeys(x.facts[name] for x in parts.values() if name in x.facts))
        for name in names
    }
    devices = dict.fromkeys(own.setting.get("device", "") for own in parts.values())
    setting = first.setting | {"device": " | ".join(devices)}
    del setting["part"]
    not_run = sum(own.not_run for own in parts.values())
    left_out = sum(own.left_out for own in parts.values())
    return replace(
        first, verdicts=verdicts, not_run=not_run, left_out=left_out, setting=setting, facts=facts
    )


def _common(part: "Report") -> dict[str, str]:
    """Parts may run on a device each."""
    shared = {name: x for name, x in part.setting.items() if name not in ("part", "device")}
    return shared | {
        "backend": part.backend,
        "number of parts": part.setting["part"].split("/")[-1],
    }


def _check_whole(parts: list["Report"]) -> None:
    given = Counter(part.setting["part"] for part in parts)
    count = _common(parts[0])["number of parts"]
    for name in (
        f"{number + 1}/{count}" for number in range(int(count) if count.isdecimal() else 1)
    ):
        if given[name] != 1:
            raise RefflowError(f"part {name} is {'given twice' if given[name] else 'missing'}")
    ids = Counter(verdict.id for part in parts for verdict in part.verdicts)
    if twice := next((case_id for case_id, times in ids.items() if times > 1), None):
        raise RefflowError(f"two parts hold {twice}: they must be run by one release of refflow")
