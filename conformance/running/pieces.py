from conformance.cases.pieces import SPARE_BITS as SPARE_BITS
from conformance.cases.pieces import cut as cut
from conformance.cases.pieces import gradient_layout as gradient_layout
