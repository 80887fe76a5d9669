"""The datasets, by name."""

from querybench.models.datasets.cifar import CIFAR10, CIFAR100

DATASETS = {dataset.name: dataset for dataset in (CIFAR10, CIFAR100)}
