"""Judges right backends on whole sets of goldens from fresh seeds, to look for false alarms.

python benchmarks/fresh_seeds.py 1 2 3 4 5

It does what `golden generate --seed` and `check` do, in one process and without storing the sets.
"""

import sys
from collections import Counter

from conformance.backends.pytorch import PyTorchBackend
from conformance.backends.refflow_engines import NumpyBackend
from conformance.backends.tf import TensorFlowBackend
from conformance.goldens.generate import Plan, goldens_of
from conformance.running.protocol import InProcess
from conformance.running.runner import verdict_on

if __name__ == "__main__":
    adapters = {"numpy": NumpyBackend, "tensorflow": TensorFlowBackend, "torch": PyTorchBackend}
    backends = {name: InProcess(adapter()) for name, adapter in adapters.items()}
    for seed in map(int, sys.argv[1:]):
        plan = Plan(seed=seed, is_whole=True)
        counts = {name: Counter() for name in backends}
        for golden in (golden for group in plan.groups() for golden in goldens_of(group, plan)):
            for name, backend in backends.items():
                verdict = verdict_on(backend, golden)
                counts[name][verdict.status] += 1
                if verdict.is_failure:
                    print(
                        f"seed {seed} {name} {golden.id}: {verdict.faults[0].message}", flush=True
                    )
        for name, count in counts.items():
            print(f"seed {seed} {name}: {dict(count)}", flush=True)
