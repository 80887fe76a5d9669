"""Selects the images to attack from a user's dataset, and says in the user's terms how that was done."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from querybench.benchmark.assess.checks import InputChecks, clearly_better
from querybench.benchmark.assess.target_classes import check_targets, chosen_targets, is_random, named_targets
from querybench.benchmark.engine.client import Client
from querybench.benchmark.engine.select import Candidates, Predictions, Selection, join_pixels, select
from querybench.benchmark.engine.spec import RunSpec
from querybench.benchmark.loading.target import ProbedModel
from querybench.benchmark.records.format import FixedSet, Record
from querybench.models.data.dataset import UserDataset, mixed_order
from querybench.models.data.label_map import LabelMap, label_maps_of
from querybench.models.data.text import storable
from querybench.models.errors import QuerybenchError
from querybench.models.loading.outputs import NO_ANSWER, labels_of

FEWEST_TRIED = 50  # so that the accuracy says something
MAX_VALUES = 2**31  # of all the images to attack
CHANCE_OF_LABEL_MAP = 0.07  # Four images decide, as a wrong map gets next to none of its own right.


@dataclass(frozen=True, kw_only=True)
class UserCandidates(Candidates):
    """An image's id is its row."""

    dataset: UserDataset
    positions: Sequence[int]  # in the dataset, by id
    order: str

    def name(self, image: int) -> str:
        return storable(self.dataset.names[self.positions[image]])

    def labelled_by(self, label_map: LabelMap) -> "UserCandidates":
        if label_map.labels is None:
            return self
        return replace(self, labels=torch.tensor(label_map.labels)[list(self.positions)])

    def are_right(self, predicted: Tensor) -> Tensor:
        """Of the first ones. Without labels, any answer is."""
        return predicted != NO_ANSWER if self.labels is None else predicted == self.labels[: len(predicted)]


@dataclass(frozen=True, kw_only=True)
class EvaluationSet:
    candidates: UserCandidates
    selection: Selection
    class_names: Sequence[str]
    remarks: list[str]  # They are shown before the attack, and in the report.
    wanted: Tensor | None  # a class for each selected image, if the attack is targeted

    def described(self, record: Record) -> Record:
        """With the user's names for the images and classes."""
        outcomes = [each.model_copy(update={"file": self.candidates.name(each.image)}) for each in record.outcomes]
        used = {label for each in outcomes for label in (each.label, each.wanted, each.answer)}
        # Selection goes on until it has as many images to attack, so it has tried all of these.
        right = self.candidates.are_right(self.selection.predicted[: record.experiment.protocol.images])
        fixed_set = FixedSet(
            images=len(right),
            right=right.nonzero().flatten().tolist(),
            labelled=self.candidates.labels is not None,
            is_bundled_sample=self.candidates.dataset.is_bundled_sample,
        )
        names = {label: storable(name) for label, name in enumerate(self.class_names) if label in used}
        return record.model_copy(
            update={"outcomes": outcomes, "class_names": names, "remarks": self.remarks, "fixed_set": fixed_set}
        )


def choose_images(model: ProbedModel, client: Client, dataset: UserDataset, spec: RunSpec) -> EvaluationSet:
    if min(spec.image_count, len(dataset)) * math.prod(model.resize.shape) > MAX_VALUES:
        raise QuerybenchError(f"So many images would take more than {MAX_VALUES // 2**30} GiB. Lower --images.")
    columns = model.loaded.service.labels.columns() if model.loaded.service else ()
    label_maps = label_maps_of(dataset, model.output.classes, model.class_names, columns)
    candidates = _candidates(dataset, model, label_maps[0])
    predictions = Predictions(client, candidates, model.device, spec.seed)
    if len(label_maps) > 1:
        rows = torch.arange(min(len(dataset), max(FEWEST_TRIED, spec.image_count)))  # Selection needs them anyway.
        first = labels_of(predictions.logits(rows))
        label_maps.sort(key=lambda each: -int(candidates.labelled_by(each).are_right(first).sum()))
        candidates = candidates.labelled_by(label_maps[0])
    label_map = label_maps[0]

    named = None
    if spec.target is not None and not is_random(spec.target):
        named = named_targets(spec.target, model, dataset, label_map)[list(candidates.positions)]
    selection = select(
        predictions,
        candidates,
        spec.image_count,
        wanted=named,
        only_right=True,
        decide=labels_of,
        fewest=0 if candidates.labels is None else FEWEST_TRIED,
        check=None if spec.force else InputChecks(model, client, candidates, predictions, spec.seed).after_pass,
    )
    _check_label_map_is_decided(label_maps, candidates, selection.predicted)
    if dataset.is_part and len(selection.images) < spec.image_count and not spec.force:
        raise QuerybenchError(
            f"Only {len(dataset):,} images were read from {dataset.title}, as it does not list its labels, and just "
            f"{len(selection.images):,} of those can be attacked. Give it a list `targets` or give the images as "
            "arrays; or pass --force to attack these few."
        )

    wanted = None
    if named is not None:
        wanted = named[selection.images.ids]
        if not spec.force:
            check_targets(wanted, model, candidates, selection, label_map.class_names)
    elif spec.targeted or spec.target is not None:
        seed = None if spec.target is None else spec.seed
        wanted = chosen_targets(model, candidates, selection, label_map.class_names, seed)
    rule = label_map.rule if len(label_maps) > 1 else None
    return EvaluationSet(
        candidates=candidates,
        selection=selection,
        class_names=label_map.class_names,
        remarks=_remarks(model, candidates, selection, spec.image_count, rule),
        wanted=wanted,
    )


def _candidates(dataset: UserDataset, model: ProbedModel, label_map: LabelMap) -> UserCandidates:
    positions: Sequence[int] = range(len(dataset))
    order = dataset.own_order
    if not order:
        positions, order = mixed_order(len(dataset), label_map.labels)
    candidates = UserCandidates(
        ids=torch.arange(len(dataset)),
        labels=None,
        shape=model.resize.shape,
        read=lambda rows: join_pixels([model.resize.read(dataset, positions[row])[None] for row in rows.tolist()]),
        dataset=dataset,
        positions=positions,
        order=order,
    )
    return candidates.labelled_by(label_map)


def _check_label_map_is_decided(label_maps: list[LabelMap], candidates: UserCandidates, predicted: Tensor) -> None:
    """The first must beat each other one, unless they give the same labels to the images that were tried."""
    best, *others = label_maps
    if best.labels == candidates.dataset.labels:  # Class numbers stand as they are, unless another map does better.
        return
    ours = candidates.are_right(predicted)
    for other in others:
        relabelled = candidates.labelled_by(other)
        assert candidates.labels is not None
        if relabelled.are_right(candidates.labels[: len(predicted)]).all():
            continue
        theirs = relabelled.are_right(predicted)
        if not clearly_better(ours, theirs, CHANCE_OF_LABEL_MAP):
            raise QuerybenchError(
                f"The order of the model's classes is in doubt. Of {len(predicted):,} images it gets "
                f"{int(ours.sum()):,} right with {best.rule}, and {int(theirs.sum()):,} with {other.rule}. Give "
                "--classes a file with its class names in order, one to a line, or use its class numbers as labels."
            )


def _remarks(
    model: ProbedModel, candidates: UserCandidates, selection: Selection, asked: int, rule: str | None
) -> list[str]:
    """`rule` is that of the label map, if accuracy had to choose one."""
    takes = (
        f"The model takes {'×'.join(map(str, model.resize.shape))} pixels from 0 to 1, in which ε is measured, and "
        f"gives {model.output.kind} for {model.output.classes:,} classes."
    )
    if model.resize.scaling:
        which = "Each image is" if model.resize.always else "Images of another size are"
        takes += f" {which} scaled and cropped to that first."
    if model.preprocessing.options:
        takes += f" After the attack they are converted as {model.preprocessing.options} says."
    remarks = [takes]
    if rule:
        remarks.append(f"Of the usual ways to read the labels, the most accurate takes {rule}.")

    tried = len(selection.predicted)
    if candidates.labels is None:
        accuracy = "There are no labels, so the model's own answers stand for them"
    else:
        right = int(candidates.are_right(selection.predicted).sum())
        accuracy = f"The model gets {100 * right / tried:.1f} % of the first {tried:,} right"
    fewer = f" of the {asked:,} asked for" if len(selection.images) < asked else ""
    remarks.append(
        f"The images of {candidates.dataset.title} are taken {candidates.order}. {accuracy}, and "
        f"{len(selection.images):,} are attacked{fewer}."
    )
    if unanswered := int((selection.predicted == NO_ANSWER).sum()):
        remarks.append(f"For {unanswered:,} of {tried:,} images it abstains or ties, which is not a right answer.")
    if model.randomised:
        remarks.append(
            "The model is randomised, so a success must hold on repetition. If that is not meant, call .eval() on its "
            "network."
        )
    if model.is_half_precision:
        remarks.append(
            "The model computes in half precision, and is attacked as it is. To attack the same weights without its "
            "rounding, return model.float()."
        )
    return [storable(line) for line in (*remarks, *candidates.dataset.remarks)]
