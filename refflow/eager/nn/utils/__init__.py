"""`flow.nn.utils`."""

from refflow.eager.nn.utils import rnn
from refflow.eager.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_
from refflow.eager.nn.utils.weight_norm import remove_weight_norm, weight_norm
