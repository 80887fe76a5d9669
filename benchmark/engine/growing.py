"""A run on more images takes over the outcomes of one on the first of them."""

from querybench.benchmark.engine.plan import Plan
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.store import RecordStore
from querybench.models.tensors import tensor_checksum


def largest_beginning(plan: Plan, store: RecordStore) -> Record | None:
    records = store.read(store.folder, f"{plan.experiment.cell}-").values()
    beginnings = [record for record in records if _begins(record, plan)]
    return max(beginnings, key=lambda record: (len(record.outcomes), record.experiment.protocol.images), default=None)


def _begins(record: Record, plan: Plan) -> bool:
    job, experiment, count = plan.job, plan.experiment, len(record.outcomes)
    if (asked := record.experiment.protocol.images) >= experiment.protocol.images:
        return False
    checksums = {"images": job.images[:count].checksum}
    checksums |= {} if job.starts is None else {"starts": tensor_checksum([job.starts[:count]])}
    cut = {role: experiment.ingredients[role].model_copy(update={"checksum": each}) for role, each in checksums.items()}
    smaller = {
        "protocol": experiment.protocol.model_copy(update={"images": asked}),
        "ingredients": experiment.ingredients | cut,
    }
    return experiment.model_copy(update=smaller).key == record.experiment.key
