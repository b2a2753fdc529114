"""The paths that real projects import. Serving them changes classes, so each test is a process."""

from support.commands import refflow, script, succeeds


def test_private_paths_and_the_homes_of_classes(tmp_path):
    text = """
    import dataclasses, importlib, importlib.util, inspect, pickle, pydoc
    import oneflow as flow
    from refflow.eager.private import PATHS

    assert flow.framework.dtype.convert_numpy_dtype_to_oneflow_dtype("int8") is flow.int8
    assert flow.framework.balanced_splitter.BalancedRanges(7, 3) == [(0, 3), (3, 5), (5, 7)]
    assert flow.utils.data._utils.worker.ExceptionWrapper is flow._utils.ExceptionWrapper
    for path, names in PATHS.items():
        module = importlib.import_module(f"oneflow.{path}".rstrip("."))
        for name in names() if callable(names) else names:
            getattr(module, name)

    homes = {
        flow.nn.Linear: "oneflow.nn.modules.linear",
        flow.nn.Embedding: "oneflow.nn.modules.sparse",
        flow.optim.AdamW: "oneflow.nn.optimizer.adamw",
        flow.optim.lr_scheduler.StepLR: "oneflow.nn.optimizer.step_lr",
        flow.utils.data.DataLoader: "oneflow.utils.data.dataloader",
    }
    for kind, home in homes.items():
        assert kind.__module__ == home and pydoc.locate(f"{home}.{kind.__name__}") is kind
        assert f"class {kind.__name__}" in inspect.getsource(kind)
    assert str(flow.Tensor) == "<class 'oneflow.Tensor'>"
    model = flow.nn.Sequential(flow.nn.Embedding(3, 2), flow.nn.Flatten())
    flow.save(model, "saved")
    for again in (pickle.loads(pickle.dumps(model)), flow.load("saved")):
        assert again(flow.tensor([[1]])).tolist() == model(flow.tensor([[1]])).tolist()

    @dataclasses.dataclass
    class Scaled(flow.nn.Module):
        scale: "float" = 2.0

    assert Scaled().scale == 2.0
    assert importlib.util.find_spec("oneflow.framework.absent") is None
    for line in ("import oneflow.absent", "flow.nn.Absent", "flow.framework.tensor.Absent"):
        try:
            exec(line)
        except (ModuleNotFoundError, AttributeError) as error:
            assert "refflow has not built" in str(error), error
        else:
            raise AssertionError(line)
    import oneflow.backends.cudnn
    from oneflow.boxing.nccl import set_stream_num
    assert flow.backends.cudnn.deterministic and flow.version.__version__ == flow.__version__
    open("hubconf.py", "w").write("def doubled(x): return 2 * x")
    assert flow.hub.load(".", "doubled", source="local", x=4) == 8
    from oneflow.nn.init import absent
    """
    result = refflow("run", script(tmp_path, text), cwd=tmp_path)
    assert "oneflow.nn.init.absent: refflow has not built" in result.stderr, result.stderr


def test_mock_torch_comes_and_goes(tmp_path):
    script(tmp_path, "is_pytorch = True", "torch.py")
    text = """
    import oneflow as flow
    import torch
    real = torch
    with flow.mock_torch.enable():
        import torch.nn.functional as F
        from torch.optim import SGD
        import torch
        assert (torch, F, SGD) == (flow, flow.nn.functional, flow.optim.SGD)
        with flow.mock_torch.disable():
            assert torch is real is __import__("torch")
        assert torch is flow
    assert torch is real is __import__("torch")
    """
    succeeds("run", script(tmp_path, text))


def test_spawned_processes_are_served_too(tmp_path):
    text = """
    import oneflow as flow
    import oneflow.multiprocessing as mp

    def work(index, x):
        raise ValueError((x + flow.ones(1)).tolist())

    if __name__ == "__main__":
        try:
            mp.spawn(work, (flow.ones(1),))
        except mp.ProcessRaisedException as error:
            print(error)
    """
    assert "ValueError: [2.0]" in succeeds("run", script(tmp_path, text), timeout=120)
