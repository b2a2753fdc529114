"""The names under `flow` that declare jobs, configure them, call them and watch them."""

from refflow.lazy import distribute, math
from refflow.lazy.framework.blob import Blob

Blob.math, Blob.casts = math, distribute
