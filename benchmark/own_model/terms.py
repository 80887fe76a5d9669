"""What a record says in the user's own terms."""

from querybench.benchmark.own_model.subject import Subject
from querybench.benchmark.records.format import FixedSet, Record
from querybench.models.user.text import storable


def in_users_terms(record: Record, subject: Subject) -> Record:
    used = {label for each in record.outcomes for label in (each.label, each.wanted, each.answer) if label is not None}
    return record.model_copy(
        update={
            "outcomes": [
                each.model_copy(update={"file": subject.candidates.name(each.image)}) for each in record.outcomes
            ],
            "class_names": {label: storable(name) for label, name in enumerate(subject.class_names) if label in used},
            "remarks": subject.remarks,
            "fixed_set": _fixed_set(subject, record.experiment.protocol.images),
        }
    )


def _fixed_set(subject: Subject, asked: int) -> FixedSet:
    """Screening goes on until it has as many images to attack, so it has seen all of these."""
    candidates, predicted = subject.candidates, subject.sample.predicted[:asked]
    ids = candidates.ids[: len(predicted)]
    right = predicted >= 0 if candidates.labels is None else predicted == candidates.labels[: len(predicted)]
    return FixedSet(
        images=len(ids),
        right=ids[right].tolist(),
        labelled=candidates.labels is not None,
        is_bundled_sample=candidates.offer.is_bundled_sample,
    )
