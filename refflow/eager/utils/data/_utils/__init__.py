"""`flow.utils.data._utils`: how batches are made, here or in workers."""

from refflow.eager.utils.data._utils import collate, fetch, pin_memory, worker
