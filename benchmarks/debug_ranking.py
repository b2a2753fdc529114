"""Fits the weights by which `refflow debug` ranks suspect lines, and cross-validates them.

    python benchmarks/debug_ranking.py FOLDER [--only REGEX] [--write]

The runs are recorded into the folder once, which takes about ten minutes, and are then reused.
Run it with `--write` after any change to the clues in `refflow/debug/blame`.

The mistakes are those of `tests/debug/programs` and of `debug_mistakes/*.txt`, all written by a
model. There, `=== NAME RANKS API` begins a program. Either it has switches, and a comment marks
the faulty line of each. Or a right line is followed by ` #! ` and a faulty one to put in its
place; ` ;; ` parts several lines, of which the first, or the one that ends in ` ^`, is at fault.
"""

import argparse
import os
import re
import subprocess
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from refflow.debug.blame.ranking import WEIGHTS, Term, terms
from refflow.debug.records import Process
from refflow.debug.report import Comparison
from refflow.debug.syntax import statement_site

HERE = Path(__file__).resolve().parent
TESTS = HERE.parent / "tests" / "debug"
FOLDS, PENALTY, MOST_TERMS, LEAST_PROGRAMS = 5, 1.5, 400, 3
COUNTS = {"blind": 2, "tests": 4}
"""How often a program counts, by the start of its name."""
PRIORS = {
    "starts an error": 2.5,
    "is singled out": 2.5,
    "the start": 2,
    "is 0 on every rank": 2,
    "unties": 2,
    "the use": 1.5,
    "passes it by": 1.5,
    "parts the ways": 1.5,
    "adds to the factor": 1.5,
    "may start an error": 1,
    "is the root of a line": 1,
    "hands on": 1,
    "is the loss": 1,
    "relays an error": -1,
    "helps an error": -1,
    "is misled": -2,
    "serves another line well": -2,
    "only lists": -2,
}
"""The penalty draws these weights towards the given values, and all others towards zero."""


class Mistake(NamedTuple):
    program: str
    path: Path
    switch: str
    ranks: int
    api: str

    @property
    def sites(self) -> set[str]:
        lines = enumerate(self.path.read_text().splitlines(), 1)
        marked = (number for number, text in lines if text.endswith(f"# {self.switch}"))
        return {statement_site(f"{self.path}:{number}") for number in marked}

    def folder(self, top: Path, ranks: int) -> Path:
        return top / f"{self.path.stem}:{self.switch}" / str(ranks)


def variants(source: str) -> Iterator[str]:
    """The program with each of its faulty lines in turn, or else as it is."""
    lines = [text.split(" #! ") for text in source.splitlines()]
    faults = [(at, text) for at, texts in enumerate(lines) for text in texts[1:]]
    for place, fault in faults or [(-1, "")]:
        fault = fault.replace(" ^", "  # MISTAKE") if " ^" in fault else fault
        fault = (
            fault if "MISTAKE" in fault else re.sub(" ;; |$", r"  # MISTAKE\g<0>", fault, count=1)
        )
        texts = []
        for at, (right, *_) in enumerate(lines):
            indent = right.removesuffix(right.lstrip())
            texts += [indent + x for x in (fault if at == place else right.lstrip()).split(" ;; ")]
        yield "\n".join(texts) + "\n"


def switches(source: str) -> list[str]:
    names = re.findall(r'(?:makes\(|BUG [=!]= )"(.*?)"', source)
    return ["MISTAKE"] if "# MISTAKE" in source else list(dict.fromkeys(names))


def mistakes(top: Path) -> Iterator[Mistake]:
    for path in sorted(TESTS.glob("programs/*.py")):
        yield from (
            Mistake(f"tests_{path.stem}", path, x, 4, "eager") for x in switches(path.read_text())
        )
    for bundle in sorted(HERE.glob("debug_mistakes/*.txt")):
        for entry in re.split("(?m)^=== ", bundle.read_text())[1:]:
            heading, _, source = entry.partition("\n")
            name, ranks, api = heading.split()
            program = f"{bundle.stem}_{name}"
            for at, text in enumerate(variants(source)):
                (path := top / f"{program}_{at}.py").write_text(text)
                yield from (Mistake(program, path, x, int(ranks), api) for x in switches(text))


def record(cases: list[Mistake], top: Path) -> None:
    """Eager programs share one start of the ranks."""
    refflow = [sys.executable, "-m", "refflow"]
    for ranks in ("1", "2", "4"):
        due = [x for x in cases if int(ranks) in (1, x.ranks)]
        due = [x for x in due if not x.folder(top, int(ranks)).exists()]
        eager = [f"{x.path}:{x.switch}" for x in due if x.api == "eager"]
        subprocess.run([*refflow, "run", "-n", ranks, TESTS / "record_all.py", top, *eager],
                       check=True, capture_output=True)  # fmt: skip
        for x in (x for x in due if x.api == "lazy"):
            (folder := x.folder(top, int(ranks))).mkdir(parents=True)
            command = [*refflow, "debug", "--record", folder, "-n", ranks, "--api", "lazy", x.path]
            subprocess.run(command, env=os.environ | {"FAULT": x.switch}, capture_output=True)


class Table:
    """A row for each suspect line of each mistake that is noticed, and a column for each term."""

    def __init__(self, cases: list[Mistake], top: Path) -> None:
        self.programs: list[str] = []
        rows: list[tuple[int, bool, list[Term]]] = []
        for case in cases:
            runs = ([Process(case.folder(top, n), x) for x in range(n)] for n in (1, case.ranks))
            report = Comparison(*runs).report()
            if report.blame and report.status == 1:
                evidence, sites = report.blame.evidence, case.sites
                for site, clues in evidence.clues.items():
                    found = list(terms(clues, evidence.facts))
                    rows.append((len(self.programs), site in sites, found))
                self.programs.append(case.program)
        seen: dict[Term, set[str]] = defaultdict(set)
        for at, _, found in rows:
            for term in found:
                seen[term].add(self.programs[at])
        self.terms = sorted(x for x, y in seen.items() if len(x) == 1 or len(y) >= LEAST_PROGRAMS)
        columns = {term: at for at, term in enumerate(self.terms)}
        cells = [(at, columns[x]) for at, row in enumerate(rows) for x in row[2] if x in columns]
        self.matrix = sparse.csr_array((np.ones(len(cells)), tuple(np.transpose(cells))))
        self.case, self.is_faulty = (np.array([row[at] for row in rows]) for at in (0, 1))

    def fitted(self, is_used: np.ndarray) -> np.ndarray:
        """The terms that matter least are dropped in two rounds, and the rest are fitted again."""
        weights = self._fitted(is_used, np.ones(len(self.terms)))
        for count in (3 * MOST_TERMS, MOST_TERMS):
            worth = abs(weights) * self.matrix.sum(0) ** 0.25
            weights = self._fitted(is_used, worth >= np.sort(worth)[-count:][0])
        return weights

    def _fitted(self, is_used: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
        """A clue's meeting with a fact has half the leeway of the clue alone."""
        is_found = np.bincount(self.case, self.is_faulty) > 0
        counts = is_used * is_found * np.array([COUNTS.get(x[:5], 1) for x in self.programs])
        leeway = is_kept * np.array([1 / len(x) for x in self.terms])
        prior = is_kept * np.array([PRIORS.get(x[0], 0) * (len(x) == 1) for x in self.terms])

        def loss(shift: np.ndarray) -> tuple[float, np.ndarray]:
            odds = np.exp(self.matrix @ (prior + leeway * shift))
            total = np.bincount(self.case, odds)
            right = np.bincount(self.case, odds * self.is_faulty) + ~is_found
            pull = (
                counts[self.case]
                * odds
                * (1 / total[self.case] - self.is_faulty / right[self.case])
            )
            value = counts @ np.log(total / right) + PENALTY * shift @ shift / 2
            return value, leeway * (self.matrix.T @ pull) + PENALTY * shift

        best = optimize.minimize(loss, np.zeros(len(prior)), jac=True, method="L-BFGS-B")
        return prior + leeway * best.x

    def places(self, weights: np.ndarray) -> np.ndarray:
        """For each mistake, how many lines are ranked above the faulty one."""
        scores, best = self.matrix @ weights, np.full(len(self.programs), -np.inf)
        np.maximum.at(best, self.case[self.is_faulty], scores[self.is_faulty])
        return np.where(np.isinf(best), np.inf, np.bincount(self.case, scores > best[self.case]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="programs whose names match")
    parser.add_argument("--write", action="store_true", help="replace the weights")
    options = parser.parse_args()
    (top := options.folder.resolve()).mkdir(exist_ok=True)
    cases = [x for x in mistakes(top) if re.search(options.only, x.program)]
    record(cases, top)
    table = Table(cases, top)
    folds = np.array([zlib.crc32(x.encode()) % FOLDS for x in table.programs])
    places = np.choose(folds, [table.places(table.fitted(folds != x)) for x in range(FOLDS)])
    print(f"{len(places)} of {len(cases)} mistakes make a difference that is found")
    print(
        f"in programs left out of the fit, the faulty line is first in {np.mean(places == 0):.0%}"
    )
    print(f"and among the first three in {np.mean(places < 3):.0%}")
    if options.write:
        pairs = zip(table.fitted(folds >= 0), table.terms, strict=True)
        WEIGHTS.write_text("".join("\t".join([f"{x:.2f}", *term]) + "\n" for x, term in pairs if x))


if __name__ == "__main__":
    main()
