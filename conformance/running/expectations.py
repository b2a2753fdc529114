"""What a user expects of a run: a list of known failures, or an earlier report."""

import fnmatch
import json
import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from conformance.judging.verdicts import Fault, Verdict
from refflow.core.errors import FormatError, RefflowError

_Parsed = TypeVar("_Parsed")
_LONGEST_COMMENT = 100
_SHIPPED = Path(__file__).parents[1] / "backends" / "known"
_SOMETIMES = re.compile(r"sometimes\s+(?P<ids>[^:\s][^:]*)(?::\s*(?P<message>.*))?")
# What a list picks up from a spreadsheet, from YAML or Markdown, or from a report's own lines.
_WRAPPED = re.compile(
    r"""(?:[-*]\s+)?(?:(?:FAILED|CRASHED)\s+)?(?:refflow::)?
        ["'`“”]?(?P<pattern>[^\s"'`“”{}\\;]*)["'`“”]?[\s,;]*""",
    re.VERBOSE,
)


class Patterns:
    """Ops, dtypes and case ids. In an id, `*` stands for any text and `?` for one character."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self._ids = set(patterns)
        wild = (x.replace("[", "[[]") for x in self._ids if "*" in x or "?" in x)
        self._wild = re.compile("|".join(map(fnmatch.translate, wild)) or "(?!)")

    def __contains__(self, case_id: str) -> bool:
        names = case_id, *case_id.split("/")[:2]
        return not self._ids.isdisjoint(names) or bool(self._wild.match(case_id))


class _Sometimes(NamedTuple):
    """A fault that shows only on some data, or on some machines."""

    cause: str
    ids: list[Patterns]
    message: Patterns

    def explains(self, verdict: Verdict) -> bool:
        return all(verdict.id in own for own in self.ids) and all(
            fault.message in self.message for fault in verdict.faults
        )


class ExpectedFailures(Patterns):
    """A backend's own list, or the name of a shipped one. docs/guides/checking.md has the form."""

    def __init__(self, path: Path | None = None) -> None:
        self._sometimes: list[_Sometimes] = []
        patterns, heading = [], ""
        lines = _text_of(_list_at(path)).splitlines() if path else []
        for number, line in enumerate(lines, 1):
            text, _, comment = (x.strip() for x in line.lstrip("\ufeff").partition("#"))
            if not text:
                heading = comment
            elif found := _SOMETIMES.fullmatch(text):
                ids = [Patterns([x]) for x in found["ids"].split()]
                message = Patterns([f"{found['message'] or ''}*"])
                self._sometimes.append(_Sometimes(heading, ids, message))
            else:
                patterns += _patterns_in(text, f"{path}, line {number}")
        super().__init__(patterns)

    def cause_of(self, verdict: Verdict) -> str | None:
        """The comment above the `sometimes` line that excuses a failure, if there is that line."""
        lines = self._sometimes if verdict.is_failure else []
        return next((line.cause for line in lines if line.explains(verdict)), None)

    def covers(self, verdict: Verdict) -> bool:
        return verdict.id in self or self.cause_of(verdict) is not None


def _list_at(path: Path) -> Path:
    shipped = {Path(own.stem): own for own in sorted(_SHIPPED.glob("*.txt"))}
    if path.exists() and not path.is_dir():
        return path
    if path not in shipped:
        names = ", ".join(map(str, shipped))
        raise RefflowError(f"{path} is no file of expected failures, nor a shipped list: {names}")
    return shipped[path]


def _text_of(path: Path) -> str:
    """UTF-8, or the UTF-16 of PowerShell. Ids are ASCII, so another code page does no harm."""
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), errors="ignore")


def _patterns_in(text: str, where: str) -> list[str]:
    if not (found := _WRAPPED.fullmatch(text)) or re.search(r"/.*,\w+/", text):
        raise FormatError(
            f"{where}: {text!r:.80} is no case id or pattern. Give one on "
            "each line, such as sort/* or exp/float32/0d, and put # before a comment"
        )
    pattern = found["pattern"]  # a comma at the end may be the id's own
    return [pattern, pattern.rstrip(",")] if pattern else []


def as_expected_failures(verdicts: Iterable[Verdict]) -> str:
    """The failures of a run as such a list, each with its fault as a comment."""
    lines = []
    for verdict in sorted((v for v in verdicts if v.is_failure), key=lambda verdict: verdict.id):
        fault = " ".join(verdict.faults[0].message.split())
        plain = ascii(fault.replace("±", "+-"))[1:-1]
        # Cut between words, since half a number reads as another number.
        lines.append(f"{verdict.id}  # {textwrap.shorten(plain, _LONGEST_COMMENT)}\n")
    return "".join(lines)


def read_report(path: Path, parse: Callable[[str], _Parsed]) -> _Parsed:
    try:
        return parse(_text_of(path))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f": {error}" if isinstance(error, ValueError) else ""
        raise FormatError(f"{path} is not a report from `refflow check --json`{cause}") from error


@dataclass(frozen=True)
class EarlierRun:
    """What any release's JSON report says."""

    path: Path
    statuses: dict[str, str]
    setting: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> "EarlierRun":
        def parsed(text: str) -> EarlierRun:
            report = json.loads(text)
            statuses = {str(case["id"]): str(case["status"]) for case in report["cases"]}
            return cls(path, statuses, {k: str(x) for k, x in report.get("setting", {}).items()})

        return read_report(path, parsed)

    def has_failed(self, case_id: str) -> bool:
        return self.statuses.get(case_id) in ("failed", "crashed")


@dataclass(frozen=True)
class Expectations:
    listed: ExpectedFailures
    baseline: EarlierRun | None = None

    @classmethod
    def read(cls, listed: Path | None, baseline: Path | None) -> "Expectations":
        return cls(ExpectedFailures(listed), EarlierRun.read(baseline) if baseline else None)

    def applied_to(self, verdict: Verdict) -> Verdict:
        """Losing a kernel is as much a regression as breaking it."""
        had_passed = self.baseline and self.baseline.statuses.get(verdict.id) == "passed"
        if had_passed and verdict.status == "unsupported":
            cause = (
                f"it passed in the baseline, and is now unsupported: {verdict.faults[0].message}"
            )
            verdict = replace(verdict, status="failed", faults=[Fault(cause, symptom="lacks")])
        had_failed = bool(self.baseline and self.baseline.has_failed(verdict.id))
        verdict.is_expected_to_fail = had_failed or self.listed.covers(verdict)
        return verdict
