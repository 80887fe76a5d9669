"""What a record says in the user's own terms."""

from querybench.benchmark.own_model.subject import Subject
from querybench.benchmark.records.format import Record
from querybench.models.user.offer import storable


def in_users_terms(record: Record, subject: Subject) -> Record:
    used = {label for outcome in record.outcomes for label in (outcome.label, outcome.wanted) if label is not None}
    outcomes = [each.model_copy(update={"file": subject.candidates.name(each.image)}) for each in record.outcomes]
    names = {label: storable(subject.class_names[label]) for label in sorted(used) if subject.class_names}
    return record.model_copy(update={"outcomes": outcomes, "class_names": names, "remarks": subject.remarks})
