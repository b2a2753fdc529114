"""`flow.math`."""

from refflow.lazy.functions.arrays import broadcast_to_compatible_with
from refflow.lazy.math.elementwise import *
from refflow.lazy.math.matrices import *
from refflow.lazy.math.reductions import *
