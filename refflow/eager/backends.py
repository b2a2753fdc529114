"""`flow.backends`. Programs set these switches, but refflow is deterministic whatever they say."""

from types import SimpleNamespace

cudnn = SimpleNamespace(enabled=True, deterministic=True, benchmark=False, allow_tf32=False)
cuda = SimpleNamespace(matmul=SimpleNamespace(allow_tf32=False))
