"""The datasets, by name."""

from querybench.models.datasets.cifar import CIFAR10, CIFAR100
from querybench.models.datasets.dataset import Dataset
from querybench.models.datasets.mnist import MNIST
from querybench.models.datasets.tiny_imagenet import TINY_IMAGENET

DATASETS: dict[str, Dataset] = {dataset.name: dataset for dataset in (CIFAR10, CIFAR100, TINY_IMAGENET, MNIST)}
