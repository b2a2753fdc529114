"""`flow.utils.data`."""

from refflow.eager.utils.data import _utils, distributed
from refflow.eager.utils.data._utils.collate import default_collate
from refflow.eager.utils.data.dataloader import DataLoader, get_worker_info
from refflow.eager.utils.data.dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)
from refflow.eager.utils.data.distributed import DistributedSampler
from refflow.eager.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
)
