"""Measures a substitute on test images, once its training is over."""

from dataclasses import replace

import torch

from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.runner import run_attack
from querybench.benchmark.engine.select import first_correct
from querybench.methods.attacks.transfer import BIM
from querybench.methods.targets.target import Target
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import transfer_epsilon
from querybench.models.classifier import Classifier, accuracy
from querybench.models.datasets.dataset import Dataset
from querybench.models.datasets.images import Images
from querybench.models.training.history import Period

MAX_STEPS = 25


class TransferRate:
    def __init__(self, dataset: Dataset, test_set: Images, target: Target, attacked: int, device: torch.device) -> None:
        # The authors watch images 6,000 to 7,999 of the 10,000.
        self._images = test_set[len(test_set) * 6 // 10 : len(test_set) * 8 // 10]
        threat = Threat("linf", "untargeted", transfer_epsilon(dataset.name, "bim"))
        attack = BIM.as_published(dataset.name, threat)
        self._job = Job(
            attack=replace(attack, steps=min(attack.steps, MAX_STEPS)),
            threat=threat,
            target=target,
            classes=dataset.classes,
            images=first_correct(target, self._images, attacked, device),
            budget=1,
            device=device,
        )

    def of(self, period: Period, substitute: Classifier) -> Period:
        outcomes = run_attack(replace(self._job, networks={"substitute": substitute}))
        measured = {
            "accuracy": accuracy(substitute, self._images, self._job.device),
            "transfer": round(100 * sum(outcome.success for outcome in outcomes) / len(outcomes), 2),
        }
        return period.model_copy(update=measured)
