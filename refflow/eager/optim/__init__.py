"""`flow.optim`."""

from refflow.eager.optim import lr_scheduler
from refflow.eager.optim.algorithms import LAMB, SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from refflow.eager.optim.optimizer import Optimizer
