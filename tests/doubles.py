"""Small classifiers, datasets and records for the tests."""

import gzip
import pickle
from datetime import UTC, datetime

import numpy as np
import torch
from PIL import Image

from querybench.benchmark.conformance.toys import Linear
from querybench.benchmark.records.format import Environment, Experiment, Grade, Ingredient, Outcome, Protocol, Record
from querybench.models.datasets.samples import bundled_sample
from querybench.models.registry import get_model


class Noisy(Linear):
    """Adds fresh noise to its logits on every query."""

    randomised = True

    def __init__(self, noise):
        super().__init__()
        self.noise = noise

    def forward(self, pixels, generators=None):
        logits = super().forward(pixels)
        if generators is None:  # Only the tests' own set-up asks like this.
            return logits
        return logits + self.noise * torch.stack([torch.randn(3, generator=generator) for generator in generators])


def authors_path(name):
    """Where the authors' file of a model belongs. Its folder is made."""
    weights = get_model(name).weights
    path = weights.folder / weights.pattern
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_cifar(dataset, folder, splits=("train", "test")):
    """Write noise in the official layout. An image's brightness gives away its label, so it can be learnt."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for split in splits:
        for name in dataset.files[split]:
            labels = random.integers(dataset.classes, size=dataset.sizes[split] // len(dataset.files[split]))
            pixels = random.integers(20, size=(len(labels), 3072), dtype=np.uint8) + np.uint8(
                23 * (labels[:, None] % 10)
            )
            (folder / name).write_bytes(pickle.dumps({"data": pixels, dataset.label_key: labels.tolist()}, protocol=4))


def write_mnist(dataset):
    """The bundled digits, over and over, in the original files."""
    (dataset.folder / "raw").mkdir(parents=True)
    sample = bundled_sample(dataset)
    for split, prefix in (("train", "train"), ("test", "t10k")):
        images = sample[torch.arange(dataset.sizes[split]) % len(sample)]
        for name, array in (("images-idx3", images.pixels[:, 0]), ("labels-idx1", images.labels.byte())):
            header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
            (dataset.folder / f"raw/{prefix}-{name}-ubyte.gz").write_bytes(
                gzip.compress(header + array.numpy().tobytes(), 1)
            )


WORDNET_IDS = [f"n{number:08}" for number in range(200)]


def write_tiny_imagenet(folder, *, per_class=1, test_images=12):
    """The official layout. A picture's grey level is its class, and every fifth file has one channel."""

    def write(path, label):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (64, 64), label).convert("RGB" if label % 5 else "L").save(path, "JPEG", quality=100)

    for label, name in enumerate(WORDNET_IDS):
        for number in range(per_class):
            write(folder / f"train/{name}/images/{name}_{number}.JPEG", label)
    labels = [199 - 7 * number % 200 for number in range(test_images)]
    for number, label in enumerate(labels):
        write(folder / f"val/images/val_{number}.JPEG", label)
    lines = [f"val_{number}.JPEG\t{WORDNET_IDS[label]}\t0\t0\t63\t63\n" for number, label in enumerate(labels)]
    (folder / "val/val_annotations.txt").write_text("".join(lines))
    (folder / "wnids.txt").write_text("\n".join(reversed(WORDNET_IDS)))
    return labels


def outcomes_of(queries, failures=0):
    counts = [(True, int(count)) for count in queries] + [(False, 10_000)] * failures
    return [
        Outcome(
            image=image, label=0, wanted=None, success=success, queries=count, calls=count + 1, steps=1, l2_change=1
        )
        for image, (success, count) in enumerate(counts)
    ]


def make_record(cell, outcomes, *, grade=Grade.ORIGINAL, title="A network", checksum="sha256:00", day=1, **protocol):
    defaults = {"preset": "paper", "image_source": "test set", "images": len(outcomes), "budget": 10_000}
    target = Ingredient(name="net", grade=grade, checksum=checksum, title=title, source="here", clean_accuracy=90)
    return Record(
        experiment=Experiment(
            cell=cell.name,
            protocol=Protocol(**defaults | {"seed": 0} | protocol, counting=cell.counting, device_kind="cpu"),
            norm=cell.norm,
            goal=cell.goal,
            epsilon=getattr(cell, "radius", None) or 4.6,
            added=cell.addition,
            attack=cell.attack,
            attack_version=1,
            settings={},
            runner_version=1,
            ingredients={"target": target},
        ),
        environments=[Environment(device="CPU", batch_size=1, versions={"torch": "2"})],
        finished_at=datetime(2026, 1, day, tzinfo=UTC),
        seconds=1,
        screening_calls=1,
        outcomes=outcomes,
    )
