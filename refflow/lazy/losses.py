"""`flow.losses`."""

from refflow.core.errors import RefflowError
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.job import current_job
from refflow.lazy.framework.tracing import checked


def add_loss(loss: Blob) -> None:
    """The job's optimizer minimises the mean of this blob. Several losses add up."""
    job = current_job()
    if not checked(loss).dtype.is_floating_point:
        raise RefflowError(f"a loss must be of a floating dtype, not {loss.sample.type}")
    job.losses.append(loss.kept_slots())
    sizes = [sum(job.program.samples[slot].size for slot in slots) for slots in job.losses]
    if len(set(sizes)) > 1:
        raise RefflowError(f"the losses of {job.name} differ in their number of elements: {sizes}")
