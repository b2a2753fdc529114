"""`flow.utils`."""

from refflow.eager.utils import checkpoint, data, global_view, tensor
