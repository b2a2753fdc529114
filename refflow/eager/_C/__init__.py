"""`flow._C`: the functions under the names of OneFlow's C++ layer."""

from refflow.eager import names as _public
from refflow.eager._C.arrays import *

# Any other function has the name that it has under `flow`.
globals().update({name: x for name, x in vars(_public).items() if name not in globals()})
