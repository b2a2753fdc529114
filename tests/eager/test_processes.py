"""What needs a process for each rank."""

import json

import numpy as np
import torch
from support.commands import script, succeeds
from support.models import normal

PROGRAM = """
    import json, sys
    import numpy as np
    import oneflow as flow
    from oneflow import nn

    rank, folder = flow.env.get_rank(), sys.argv[1]
    flow.manual_seed(rank)
    model = nn.Sequential(nn.Linear(4, 3, bias=False), nn.SyncBatchNorm(3), nn.Linear(3, 1))
    model.register_parameter("rare", nn.Parameter(flow.ones(1)))
    model.register_forward_hook(lambda m, _, y: y * m.rare if rank else y)
    model = nn.parallel.DistributedDataParallel(model)
    first = {name: x.tolist() for name, x in model.state_dict().items()}
    rows = flow.tensor(np.load(f"{folder}/x.npy")[4 * rank : 4 * rank + 4])
    for _ in range(2):
        model(rows).pow(3).mean().backward()
    found = [x.grad.tolist() for x in model.parameters()] + [model[1].running_var.tolist()]

    both, view = flow.placement("cpu", [0, 1]), flow.utils.global_view
    flow.save({"x": rows.to_global(both, flow.sbp.split(0))}, f"{folder}/saved", global_dst_rank=1)
    found.append(flow.load(f"{folder}/saved", global_src_rank=0)["x"].tolist())
    last = flow.placement("cpu", [1])
    state = view.to_global({"x": rows} if rank else None, last, flow.sbp.split(1))
    found.append(state["x"].tolist())
    flow.save([rows * 0 + 7], f"{folder}/each")
    flow.comm.barrier()
    assert flow.load(f"{folder}/each")[0].max() == 7
    assert flow._oneflow_internal.cpu_broadcast(b"sent" if rank else None, 1) == b"sent"
    try:
        flow.load(f"{folder}/absent", global_src_rank=1)
    except FileNotFoundError:
        with open(f"{folder}/{rank}.json", "w") as file:
            json.dump([first, found], file)
"""


def test_data_parallel_gradients_statistics_and_checkpoints_on_two_ranks(tmp_path):
    x, nn = normal(8, 4), torch.nn
    np.save(tmp_path / "x.npy", x)
    succeeds("run", "-n", 2, script(tmp_path, PROGRAM), tmp_path, timeout=120)
    reports = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    assert reports[0] == reports[1]

    model = nn.Sequential(nn.Linear(4, 3, bias=False), nn.BatchNorm1d(3), nn.Linear(3, 1))
    model.register_parameter("rare", nn.Parameter(torch.ones(1)))
    model.load_state_dict({name: torch.tensor(value) for name, value in reports[0][0].items()})
    for _ in range(2):
        y = model(torch.tensor(x))
        torch.cat([y[:4], y[4:] * model.rare]).pow(3).mean().backward()
    expected = [*(p.grad for p in model.parameters()), model[1].running_var, x, x[4:]]
    for own, other in zip(reports[0][1], expected, strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-3, atol=1e-5)
