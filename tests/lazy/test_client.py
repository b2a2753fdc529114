"""Under `-n`, a lazy program runs once, and the other ranks serve it."""

import json

from support.commands import ROOT, refflow, script, succeeds

OWN_OP = """
    from refflow.core.op import composite

    print("declared")

    def twice(x):
        return 2 * x

    @composite()
    def doubled(x):
        return twice(x)
"""

PROGRAM = """
    import json, os, shutil, signal, threading
    import numpy as np
    import oneflow.compatible.single_client as flow
    import own
    from refflow.io.ofrecord import write_records
    from refflow.runtime.client import on_every_rank

    os.makedirs("out")
    os.chdir("out")
    write_records("part-0", [{"x": np.float32([n + 1])} for n in range(4)])
    flow.config.gpu_device_num(2)
    flow.manual_seed(0)
    found, unpicklable = {"watched": [], "errors": []}, threading.Lock()

    def watch(x):
        with unpicklable:
            found["watched"].append([x.tolist(), flow.get_all_variables()["w"].shape[0]])

    @flow.global_function("train")
    def train(y: flow.typing.ListNumpy.Placeholder((4,))):
        x = flow.data.ofrecord_raw_decoder(flow.data.ofrecord_reader(".", 2), "x", (1,), flow.float)
        flow.watch(x, watch)
        start, columns = flow.random_uniform_initializer(), flow.distribute.split(1)
        w = flow.get_variable("w", (2, 6), initializer=start, distribute=columns)
        op = flow.user_op_builder("own").Op("doubled").Input("x", [w * x]).Output("y").Build()
        loss = flow.nn.dropout(op.InferAndTryRun().SoleOutputBlob(), 0.5)
        flow.optimizer.Adam(flow.optimizer.CosineScheduler(0.1, 9)).minimize(loss)
        return loss, y

    @flow.global_function()
    def read() -> flow.typing.Numpy:
        op = flow.user_op_builder("own").Op("doubled").Output("y")
        w = flow.get_variable("w", (2, 6), distribute=flow.distribute.split(1))
        return op.Input("x", [w]).Build().InferAndTryRun().SoleOutputBlob()

    def step():
        loss, y = train([np.ones(1), np.ones(3)]).get()
        return [loss.tolist(), [part.size for part in y.numpy_list()]]

    def attempt(action):
        try:
            action()
        except (Exception, KeyboardInterrupt) as error:
            found["errors"].append(type(error).__name__)

    found["first"] = step()
    if not os.path.exists("saved"):
        os.makedirs("saved")
        flow.checkpoint.save("saved")
    before = read()
    found["second"] = step()
    flow.load_variables(flow.checkpoint.get("saved"))
    shutil.rmtree("saved")
    found["restored"] = [bool((read() == before).all()) for _ in range(2)]
    attempt(lambda: flow.load_variables({"w": np.ones(3)}))
    attempt(lambda: flow.checkpoint.save("."))
    attempt(lambda: on_every_rank(signal.raise_signal, signal.SIGINT))
    os.remove("part-0")
    attempt(step)
    thread = threading.Thread(target=lambda: found.update(threaded=read().tolist()))
    thread.start(), thread.join()
    state = flow.get_all_variables()["w-v"].variable
    found["shards"] = on_every_rank(lambda v: [x.shape for x in v.read().data.values()], state)

    flow.clear_default_session()
    flow.config.gpu_device_num(2)
    flow.enable_eager_execution()

    @flow.global_function()
    def eager():
        w = flow.get_variable("w", (2,), distribute=flow.distribute.split(0))
        found["eager"] = (w + 1).numpy().tolist()

    eager()
    flow.load_variables({"w": np.float32([3, 4])})
    eager()
    print(json.dumps(found))
"""


def test_a_program_acts_once_and_gets_the_simulations_results(tmp_path):
    def results(name, *options):
        (folder := tmp_path / name).mkdir()
        script(folder, OWN_OP, "own.py")
        declared, line = succeeds("run", *options, script(folder, PROGRAM), cwd=folder).splitlines()
        assert declared == "declared"
        return json.loads(line)

    simulated, found = results("simulated"), results("ranks", "-n", 3)
    assert (simulated.pop("shards"), found.pop("shards")) == ([[2, 3], [2, 3]], [[2, 3]])
    assert found == simulated
    assert found["watched"] == [[[[1], [2]], 2], [[[3], [4]], 2]]
    assert (found["first"][1], found["restored"], found["eager"]) == ([1, 3], [True] * 2, [4, 5])
    assert found["errors"] == [*["RefflowError"] * 2, "KeyboardInterrupt", "FileNotFoundError"]


def test_an_error_on_another_rank_shows_and_ends_the_run(tmp_path):
    program = """
        import numpy as np
        import oneflow as flow

        flow.config.gpu_device_num(2)

        @flow.global_function()
        def job(at: flow.typing.Numpy.Placeholder((2,), flow.int32)) -> flow.typing.Numpy:
            return flow.gather(flow.get_variable("w", (3,)), at)

        print(job(np.int32([0, 9])))
    """
    result = refflow("run", "--api", "lazy", "-n", 2, script(tmp_path, program), timeout=120)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"rank 1 failed in the call at {tmp_path}/program.py:11" in result.stderr
    assert "gather" in result.stderr
    assert "disagree" not in result.stderr


def test_a_tool_listens_on_every_rank(tmp_path):
    program = ROOT / "examples/split_matmul.py", "--devices", 2, "--steps", 1
    succeeds("run", "--api", "lazy", "-n", 2, "--trace", tmp_path / "trace", *program)
    assert {x.name[:8] for x in (tmp_path / "trace").iterdir()} == {"process0", "process1"}
