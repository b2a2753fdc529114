"""The outcome of a run, and the forms in which it is written."""

import json
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from conformance.judging import gaps
from conformance.judging.causes import Cause, causes_of
from conformance.judging.verdicts import Fault, Shrunk, Trait, Verdict
from conformance.reports.wording import printable as printable
from conformance.reports.wording import title
from refflow.core.graph import Json


@dataclass
class Report:
    backend: str
    verdicts: list[Verdict]
    command: list[str]
    """What was run, without the options that select cases or write reports."""
    not_run: int = 0
    """The cases that were left when the run was interrupted."""
    setting: dict[str, str] = field(default_factory=dict)
    """What the verdict holds for: the tier, the seed, the device and the profile."""
    facts: dict[str, str] = field(default_factory=dict)
    """What the adapter says of itself, such as its version and whether it uses TF32."""
    left_out: int = 0
    """The drawn cases that proved unable to judge a backend fairly."""

    def __post_init__(self) -> None:
        self.facts = {name: x for name, x in self.facts.items() if self.setting.get(name) != x}

    @cached_property
    def failures(self) -> list[Verdict]:
        return [v for v in self.verdicts if v.is_failure and not v.is_expected_to_fail]

    @cached_property
    def unexpected_passes(self) -> list[Verdict]:
        return [v for v in self.verdicts if v.status == "passed" and v.is_expected_to_fail]

    @cached_property
    def causes(self) -> list[Cause]:
        return causes_of(self.verdicts)

    @cached_property
    def cause_numbers(self) -> dict[str, int]:
        """By the id of each failure, counted from 1."""
        return {v.id: at for at, cause in enumerate(self.causes, 1) for v in cause.failures}

    def regroup(self) -> None:
        """After its verdicts have changed."""
        for name in ("causes", "cause_numbers"):
            vars(self).pop(name, None)

    @cached_property
    def missing_ops(self) -> list[gaps.MissingOp]:
        return gaps.missing_ops(self.verdicts)

    @cached_property
    def bypassed(self) -> list[gaps.Bypassed]:
        return gaps.bypassed(self.verdicts)

    @cached_property
    def summary(self) -> dict[str, int]:
        """The first five counts add up to the cases run. The next two are among those passed."""
        counts = Counter(map(outcome, self.verdicts))
        names = ("passed", "failed", "crashed", "unsupported", "expected_failures")
        return {name: counts[name] for name in names} | {
            "unexpected_passes": len(self.unexpected_passes),
            "decomposed": sum(v.is_decomposed and v.status == "passed" for v in self.verdicts),
            "not_run": self.not_run,
            "left_out": self.left_out,
        }

    @property
    def conforms(self) -> bool:
        return self.summary["passed"] > 0 and not self.failures and not self.not_run

    @property
    def judged_gradients(self) -> bool:
        return any(v.has_gradients and v.status != "unsupported" for v in self.verdicts)

    @property
    def headline(self) -> str:
        counts = enumerate(self.summary.items())
        return ", ".join(f"{n} {name.replace('_', ' ')}" for at, (name, n) in counts if n or at < 4)

    def rerun(self, verdict: Verdict) -> str:
        return shlex.join([*self.command, "--case", verdict.id])

    def to_json(self) -> str:
        """Each case has a line. Its traits are positions in the list `traits`."""
        known: dict[tuple[str, Trait], int] = {}
        cases = [self._entry(verdict, known) for verdict in self.verdicts]
        head = {
            "backend": self.backend,
            "conforms": self.conforms,
            "summary": self.summary,
            "setting": self.setting,
            "facts": self.facts,
            "command": self.command,
            "causes": list(map(self._cause_entry, self.causes)),
            "missing_ops": [x._asdict() for x in self.missing_ops],
            "bypassed_kernels": [x._asdict() for x in self.bypassed],
            "traits": list(known),
        }
        return (
            json.dumps(head)[:-1] + ', "cases": [\n' + ",\n".join(map(json.dumps, cases)) + "\n]}\n"
        )

    def _entry(self, verdict: Verdict, known: dict[tuple[str, Trait], int]) -> Json:
        traits = [known.setdefault(trait, len(known)) for trait in verdict.traits.items()]
        entry = vars(verdict) | {"faults": list(map(vars, verdict.faults)), "traits": traits}
        if shrunk := verdict.shrunk:
            entry["shrunk"] = {
                "verdict": self._entry(shrunk.verdict, known),
                "findings": shrunk.findings,
            }
        if verdict.is_failure:
            entry |= {"rerun": self.rerun(verdict), "cause": self.cause_numbers.get(verdict.id)}
        return entry

    def _cause_entry(self, cause: Cause) -> Json:
        return {
            "title": title(cause),
            "ops": cause.ops,
            "primitive": cause.primitive or None,
            "conditions": cause.conditions,
            "failed": len(cause.failures),
            "tried": cause.tried,
            "example": cause.example.id,
            "findings": cause.shrunk.findings if cause.shrunk else [],
            "rerun": self.rerun(cause.example),
        }

    @classmethod
    def from_json(cls, text: str | bytes) -> "Report":
        """Any other text raises a ValueError, a LookupError or a TypeError."""
        stored = json.loads(text)
        verdicts = [_verdict(case, stored["traits"]) for case in stored["cases"]]
        setting, facts = (
            {str(k): str(x) for k, x in dict(stored[key]).items()} for key in ("setting", "facts")
        )
        return cls(
            str(stored["backend"]),
            verdicts,
            list(map(str, stored["command"])),
            int(stored["summary"]["not_run"]),
            setting,
            facts,
            int(stored["summary"].get("left_out", 0)),
        )


def _made(kind: Callable[..., Any], entry: Json) -> Any:
    return kind(**{own.name: entry[own.name] for own in fields(kind)})  # type: ignore[arg-type]


def _verdict(entry: Json, traits: Sequence[tuple[str, Trait]]) -> Verdict:
    verdict: Verdict = _made(Verdict, entry)
    verdict.faults = [_made(Fault, fault) for fault in entry["faults"]]
    is_known = verdict.status in ("passed", "failed", "crashed", "unsupported")
    if not (
        is_known and isinstance(verdict.id, str) and (verdict.faults or verdict.status == "passed")
    ):
        raise ValueError(f"{verdict.id!r:.200} has no verdict")
    verdict.routes = list(map(tuple, entry["routes"]))
    verdict.traits = dict(traits[at] for at in entry["traits"])
    if shrunk := entry["shrunk"]:
        verdict.shrunk = Shrunk(_verdict(shrunk["verdict"], traits), shrunk["findings"])
    return verdict


def outcome(verdict: Verdict) -> str:
    is_excused = verdict.is_failure and verdict.is_expected_to_fail
    return "expected_failures" if is_excused else verdict.status
