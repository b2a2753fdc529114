"""Runs the op tests of OneFlow v0.6.0's lazy API, on 1, 2 and 4 devices and for two nodes."""

import collections.abc
import os
import re
import sys
from pathlib import Path
from typing import Any

from tools.upstream.runner import Environment, Outcome, Suite, main

_TWO_NODES = {"ONEFLOW_TEST_NODE_LIST": "first,second"}
_SETTINGS = {f"1n{n}d": {"ONEFLOW_TEST_DEVICE_NUM": str(n)} for n in (1, 2, 4)}
_SETTINGS |= {f"2n{n}d": {"ONEFLOW_TEST_DEVICE_NUM": str(n), **_TWO_NODES} for n in (1, 4)}

_NEED_DATA = re.compile(r"test_(coco_reader|gpt_data_loader|image_\w+|object_\w+)$")
_CPP_OP = re.compile(r"no op named '(Test\w+|ccrelu|cpu_only_relu_test|test_\w+)'")


def prepare(checkout: Path) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # for dilated convolutions on a CPU
    import tensorflow as tf

    import refflow.lazy  # noqa: F401 - imported once, for every file
    from refflow.cli.alias import serve_oneflow

    _restore_old_libraries(tf.keras)
    _pad_apart(tf)
    serve_oneflow("lazy")


def _restore_old_libraries(keras: Any) -> None:
    """What Python 3.8 and Keras 2 allowed the tests' oracles."""
    set_floatx = keras.backend.set_floatx
    initialize, rmsprop = keras.optimizers.Optimizer.__init__, keras.optimizers.RMSprop

    def set_default_dtype(name: str) -> None:
        set_floatx(name)
        keras.config.set_dtype_policy(name)

    collections.Sized = collections.abc.Sized
    keras.backend.set_floatx = set_default_dtype
    keras.optimizers.Optimizer.__init__ = lambda self, learning_rate, **options: initialize(
        self, learning_rate=float(learning_rate), **options
    )
    keras.optimizers.RMSprop = lambda epsilon=1e-7, **options: rmsprop(
        epsilon=epsilon or 1e-30, **options
    )


def _pad_apart(tf: Any) -> None:
    """On a CPU, TensorFlow has no gradient for a dilated convolution with explicit padding."""
    convolve = tf.nn.conv2d

    def conv2d(input: Any, filters: Any, strides: Any, padding: Any, **options: Any) -> Any:
        if isinstance(padding, str):
            return convolve(input, filters, strides, padding, **options)
        return convolve(tf.pad(input, padding), filters, strides, "VALID", **options)

    tf.nn.conv2d = conv2d


def environments(file: Path) -> dict[str, Environment]:
    # Without a GPU, TensorFlow has no gradient for channels-first max pooling.
    is_pooling = file.stem in ("test_pool", "test_pool_padding")
    extra = {"ONEFLOW_TEST_CPU_ONLY": "1"} if is_pooling else {}
    return {name: settings | extra for name, settings in _SETTINGS.items()}


def excuse(file: str, method: str, outcome: Outcome) -> str | None:
    status, message = outcome
    if status == "skipped":
        return "upstream skips them under every setting"
    if _NEED_DATA.search(file):
        return "they read a data set"
    if _CPP_OP.search(message):
        return "they need C++ test ops"
    if "No module named 'tensorflow_addons'" in message:
        return "they need tensorflow_addons, which has ended"
    return None


SUITE = Suite(("python/oneflow/compatible/single_client/test/ops",), prepare, environments, excuse)

if __name__ == "__main__":
    sys.exit(main(SUITE))
