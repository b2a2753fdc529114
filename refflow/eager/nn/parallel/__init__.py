"""`flow.nn.parallel`."""

from refflow.eager.nn.parallel.distributed import DistributedDataParallel
