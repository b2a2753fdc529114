"""Names for the variables of layers that are given none."""

from refflow.lazy.framework.job import current_job
from refflow.lazy.framework.session import session


def unused_name(kind: str) -> str:
    """As in OneFlow, a layer without a name shares its variables with no other, in any job."""
    return current_job().state(lambda: f"{kind}_{len(session().variables)}")
