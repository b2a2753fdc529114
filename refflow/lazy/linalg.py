"""`flow.linalg`."""

from refflow.lazy.arrays import matmul as matmul
