"""`flow.deprecated`."""

from types import SimpleNamespace

from refflow.lazy.jobs.modules import Module
from refflow.lazy.scope import namespace

nn = SimpleNamespace(Module=Module)
variable_scope = namespace
