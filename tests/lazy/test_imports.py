"""The paths by which lazy programs import things."""

from support.commands import script, succeeds

NAMESPACES = """advanced checkpoint config config.collective_boxing data deprecated detection
    distribute distributed env experimental experimental.scope image layers linalg losses math model
    nn optimizer optimizer.warmup profiler quantization random regularizers scope summary sysconfig
    system train typing unittest util""".split()


def test_namespaces_and_private_paths_can_be_imported(tmp_path):
    program = f"""
        from importlib import import_module
        from operator import attrgetter

        for root in ("oneflow", "oneflow.compatible.single_client"):
            for name in {NAMESPACES}:
                assert import_module(root + "." + name) is attrgetter(name)(import_module(root))

        import oneflow as flow
        import oneflow._oneflow_internal
        import oneflow.python.framework.id_util as id_util
        from oneflow.compatible.single_client.ops.transpose_util import get_inversed_perm
        from oneflow.core.common import data_type_pb2
        from oneflow.core.operator.op_conf_pb2 import ActivationType, kRelu
        from oneflow.python.framework.distribute import split

        @flow.function(flow.FunctionConfig())
        def job():
            x = flow.keras.activations.relu(flow.constant(-1.0))
            assert isinstance(x, oneflow._oneflow_internal.BlobDesc)
            return x

        assert job().get() == 0 and get_inversed_perm((1, 2, 0)) == (2, 0, 1)
        assert (kRelu, ActivationType.Name(0), data_type_pb2.kFloat) == (3, "kNone", 2)
        assert split is flow.distribute.split and id_util.UniqueStr("a") != id_util.UniqueStr("a")
    """
    succeeds("run", "--api", "lazy", script(tmp_path, program))
