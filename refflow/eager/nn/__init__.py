"""`flow.nn`."""

from refflow.eager.nn import functional
from refflow.eager.nn.layers import CrossEntropyLoss, Linear, ReLU, Tanh
from refflow.eager.nn.module import Module, Parameter, Sequential
