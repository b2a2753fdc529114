"""Runs `refflow check` on a choice of the goldens. Further options go to that command."""

import argparse

from conformance.goldens.suite import stored_cases
from refflow.cli.main import main
from refflow.core.op import Primitive
from refflow.core.registry import OPS


def one_for_each_primitive(cases, is_tiny):
    """The first case in each dtype. A tiny run takes one dtype, which is float32 if it can be."""
    chosen = {}
    for case in sorted(cases, key=lambda case: "/float32/" not in case.id):
        op, dtype, *_ = case.id.split("/")
        key = op if is_tiny else (op, dtype)
        is_primitive = op in OPS and isinstance(OPS[op], Primitive)
        if is_primitive and key not in chosen and not case.group[case.id].is_refused:
            chosen[key] = case
    return chosen.values()


parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("choice", choices=["primitives", "goldens"])
parser.add_argument("--tiny", action="store_true")
options, rest = parser.parse_known_args()
cases = stored_cases()
if options.choice == "primitives":
    cases = one_for_each_primitive(cases, options.tiny)
    rest.append("--no-gradients")
else:
    cases = cases[:: len(cases) // (4 if options.tiny else 200)]
main(["check", *rest, *(f"--case={case.id}" for case in cases)], "refflow")
