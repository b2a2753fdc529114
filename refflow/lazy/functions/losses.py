"""`flow.losses`."""

from refflow.core.errors import RefflowError
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.job import current_job
from refflow.lazy.framework.tracing import checked


def add_loss(loss: Blob) -> None:
    """The job's optimizer minimises the mean of this blob. Several losses add up."""
    job = current_job()
    if job.is_eager and not job.desc.trains:
        raise RefflowError(f"{job.name} has a loss, so it needs type='train'")
    job.desc.trains = True  # as in OneFlow, a loss turns a predict job into a train job
    job.losses.append(checked(loss).kept_slots())
    sizes = [sum(job.kept[slot].size for slot in slots) for slots in job.losses]
    if len(set(sizes)) > 1:
        raise RefflowError(f"the losses of {job.name} differ in their number of elements: {sizes}")
