"""Which cases a run covers, and the options that say so."""

import dataclasses
import functools
import random
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from conformance.cli.options import (
    OLD_FILE,
    Command,
    Decorator,
    Positive,
    cases_option,
    goldens_option,
    selecting,
    together,
    words_for,
)
from refflow.core.errors import RefflowError

if TYPE_CHECKING:
    from conformance.goldens.suite import Selection
    from conformance.goldens.tiers import Entry

TIER = click.Choice(("quick", "full", "huge"))
FRACTION, SEED = Positive(1), click.IntRange(0)
_MOST_IDS_NAMED = 3


@dataclass(frozen=True)
class Scope:
    selection: "Selection"
    tier: str = "full"
    goldens: Path | None = None
    seed: int = 0
    sample: float | None = None
    excluded: Sequence[str] = ()
    part: tuple[int, int] | None = None
    rerun: Path | None = None

    @classmethod
    def of(cls, selection: "Selection", default_tier: str = "full", **given: Any) -> "Scope":
        """A tier or a seed that is None is that of the report to rerun, or else the default."""
        from conformance.running.expectations import EarlierRun

        given = {name: value for name, value in given.items() if value is not None}
        if given.get("goldens") and given.setdefault("tier", "quick") != "quick":
            raise RefflowError(f"--goldens runs just that folder, not --tier {given['tier']}")
        if given.get("rerun"):
            earlier = EarlierRun.read(given["rerun"])
            if not (ids := frozenset(filter(earlier.has_failed, earlier.statuses))):
                raise RefflowError(f"no case failed in {earlier.path}")
            selection = replace(selection, ids=ids & (selection.ids or ids))
            if (tier := earlier.setting.get("tier")) in TIER.choices:
                given.setdefault("tier", tier)
            if (seed := earlier.setting.get("seed", "")).isdecimal():
                given.setdefault("seed", int(seed))
        given.setdefault("tier", default_tier)
        return cls(selection, **given)

    @property
    def names_cases(self) -> bool:
        """Whether the user asked for cases by their ids."""
        return bool(self.selection.ids) and not self.rerun

    @property
    def manifests(self) -> list[Path]:
        from conformance.goldens.suite import SHIPPED_GOLDENS
        from refflow.io.golden import manifests

        return manifests(self.goldens or SHIPPED_GOLDENS)

    @property
    def words(self) -> list[str]:
        """The options without which a case's id would mean another case, or none."""
        return words_for(goldens=self.goldens, seed=self.seed or None)

    @property
    def setting(self) -> dict[str, str]:
        """For the report, so that a verdict on some cases is not taken for one on all."""
        own = self.selection
        filters = words_for(op=own.ops, dtype=own.dtypes, exclude=self.excluded, rerun=self.rerun)
        filters += ["-k", own.text] * bool(own.text)
        if self.names_cases:
            ids = sorted(own.ids or ())
            filters += words_for(case=ids[:_MOST_IDS_NAMED]) + ["..."] * (
                len(ids) > _MOST_IDS_NAMED
            )
        optional = {
            "sample": self.sample and f"{self.sample:g}",
            "only": shlex.join(filters),
            "part": self.part and "{}/{}".format(*self.part),
        }
        source = {"goldens": str(self.goldens)} if self.goldens else {"tier": self.tier}
        return source | {"seed": str(self.seed)} | {k: x for k, x in optional.items() if x}

    def entries(self) -> list["Entry"]:
        from conformance.running.expectations import Patterns

        entries = self._selected()
        for pattern in self.excluded:
            excluded = Patterns([pattern])
            kept = [entry for entry in entries if entry.id not in excluded]
            if len(kept) == len(entries):
                _remark(f"--exclude {pattern} matches none of the selected cases")
            entries = _some(kept, f"--exclude {pattern}")
        if self.sample:
            # Each case is drawn on its own, so that adding an op changes no other's luck.
            kept = [
                x for x in entries if random.Random(f"{self.seed}/{x.id}").random() < self.sample
            ]
            entries = _some(kept, f"--sample {self.sample:g}")
        return _share(entries, *self.part) if self.part else entries

    def _selected(self) -> list["Entry"]:
        from conformance.goldens.tiers import cases_in, is_large

        entries = cases_in(self.tier, self.goldens, self.selection, self.seed)
        found = {entry.id.partition("/")[0] for entry in entries}
        for op in self.selection.ops:
            if op not in found:
                _remark(f"--op {op} matches none of the cases")
        # A large case is made from its id, however that is spelt, or else it is refused.
        stored = {x for x in self.selection.ids or () if self.goldens or not is_large(x)}
        if missing := sorted(stored - {entry.id for entry in entries}):
            more = f" and {len(missing) - 1} more" * (len(missing) > 1)
            _remark(f"{missing[0]}{more} is not among the selected cases")
        return entries


def _share(entries: list["Entry"], number: int, count: int) -> list["Entry"]:
    """One large case may take as long as hundreds of small ones, so both figures are given."""
    from conformance.running.schedule import part_of

    own = _some(part_of(entries, number, count), "--part")
    work = sum(x.cost for x in own) / sum(x.cost for x in entries)
    _remark(f"part {number}/{count} has {len(own)} of {len(entries)} cases, {work:.0%} of the work")
    return own


def _remark(text: str) -> None:
    click.echo(text, err=True)


def _some(entries: list["Entry"], cause: str) -> list["Entry"]:
    if not entries:
        raise RefflowError(f"{cause} leaves no case to run")
    return entries


def _part(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count) <= 10**4):
        raise click.BadParameter(f"{text!r} is not like 1/4, 2/4, 3/4 or 4/4")
    return int(number), int(count)


def tier_options(default: str) -> Decorator:
    return together(
        cases_option(
            "--tier",
            type=TIER,
            help="quick has the small cases, full adds production sizes, and huge adds tensors "
            f"past 2^31 elements.  [default: {default}]",
        ),
        cases_option(
            "--seed",
            type=SEED,
            metavar="N",
            help="Chooses the large cases and the sample.  [default: 0]",
        ),
    )


def with_scope(command: Command) -> Command:
    """Gives a command these options as one `scope`. Results from a folder default to `quick`."""

    @tier_options("full")
    @selecting
    @together(
        cases_option(
            "--exclude",
            "excluded",
            metavar="PATTERN",
            multiple=True,
            help="Not this op, dtype or id. * stands for any text.",
        ),
        cases_option("--sample", type=FRACTION, metavar="FRACTION", help="A seeded share."),
        cases_option("--part", metavar="I/N", callback=_part, help="One of N shares of the work."),
        cases_option("--rerun", type=OLD_FILE, help="Only what failed in this JSON report."),
        goldens_option,
    )
    @functools.wraps(command)
    def with_one_scope(**given: Any) -> None:
        own = {field.name: given.pop(field.name) for field in dataclasses.fields(Scope)}
        default = "quick" if given["way_in"].results else "full"
        command(scope=Scope.of(default_tier=default, **own), **given)

    return with_one_scope
