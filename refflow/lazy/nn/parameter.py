"""`flow.nn.parameter`."""

from refflow.lazy.eager_names import from_eager

Parameter = from_eager("nn", "Parameter")
