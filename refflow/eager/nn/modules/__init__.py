"""`flow.nn.modules`."""

from refflow.eager.nn.modules import utils
from refflow.eager.nn.modules.module import Module
