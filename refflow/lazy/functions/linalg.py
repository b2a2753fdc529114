"""`flow.linalg`."""

from refflow.lazy.functions.arrays import matmul as matmul
