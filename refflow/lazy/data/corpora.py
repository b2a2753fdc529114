"""The data sets that have a loader of their own: MNIST, and Megatron's token files."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from refflow.core.dtypes import Array, DType, int64
from refflow.core.errors import RefflowError, require
from refflow.core.sharding import Sbp
from refflow.core.value import TensorType
from refflow.io import megatron, mnist
from refflow.io.writing import PathLike
from refflow.lazy.distribute import hierarchical_parallel_cast
from refflow.lazy.framework.host import on_host
from refflow.lazy.framework.job import current_job
from refflow.lazy.framework.variables import assign, get_variable
from refflow.lazy.functions.initializers import zeros_initializer
from refflow.lazy.functions.padding import is_channels_last


def load_mnist(
    train_batch_size: int = 100,
    test_batch_size: int = 100,
    data_format: str = "NCHW",
    url: str | None = None,
    hash_check: str | None = None,
    out_dir: PathLike = ".",
) -> tuple[mnist.Labelled, mnist.Labelled]:
    """Reads `mnist.npz` in `out_dir`. `hash_check` is the SHA-256 that it must have."""
    path, last = Path(out_dir, "mnist.npz"), is_channels_last(data_format)
    if not path.is_file():
        wanted = url or "Keras's mnist.npz, which holds x_train, y_train, x_test and y_test,"
        raise RefflowError(f"load_mnist downloads nothing: put {wanted} at {path.absolute()}")
    train, test = mnist.read(path, hash_check)
    return (
        mnist.in_batches(train, train_batch_size, last),
        mnist.in_batches(test, test_batch_size, last),
    )


def megatron_gpt_mmap_data_loader(
    data_file_prefix: PathLike,
    seq_length: int,
    num_samples: int,
    batch_size: int,
    dtype: DType = int64,
    shuffle: bool = True,
    random_seed: int | None = None,
    split_sizes: Sequence[float] | None = None,
    split_index: int | None = None,
    nd_sbp: Sequence[str | Sbp] | None = None,
    start_from_saved_progress: bool = False,
    name: str | None = None,
    parallel_distribution: Sequence[str | Sbp] | None = None,
) -> Any:
    """Rows of `seq_length + 1` tokens. The progress that is saved is a variable, as in OneFlow."""
    require(not (nd_sbp and parallel_distribution), "give nd_sbp or parallel_distribution")
    job, sbp = current_job(), [str(s) for s in nd_sbp or parallel_distribution or ()]
    seed, sizes, index = job.seed(random_seed), split_sizes or (1,), split_index or 0
    order: dict[str, Any] = {"seed": seed, "split_sizes": sizes, "split_index": index}
    samples = job.state(
        lambda: megatron.Samples(
            data_file_prefix, seq_length, num_samples, shuffle=shuffle, **order
        )
    )
    batches, progress = job.state(itertools.count), []
    if start_from_saved_progress:
        require(random_seed is not None, "start_from_saved_progress needs a random_seed")
        variable = (
            f"{name or 'gpt_data_loader'}-iteration-sq{seq_length}-sa{num_samples}-bs{batch_size}"
            f"-sd{seed}-sp{'_'.join(map(str, sizes))}-spi{index}-"
        ) + "_".join(s.replace("(", "").replace(")", "") for s in sbp)
        progress = [get_variable(variable, (1,), int64, zeros_initializer(), reuse=False)]

    def next_batch(saved: Array | None = None) -> list[Array]:
        number = next(batches) if saved is None else saved.item()
        return [samples.rows(number * batch_size, batch_size)]

    type = TensorType((batch_size, seq_length + 1), dtype)
    (tokens,) = on_host("megatron_gpt_mmap_data_loader", next_batch, progress, [type])
    for count in progress:
        assign(count, count + 1)
    return hierarchical_parallel_cast(tokens, sbp) if sbp else tokens
