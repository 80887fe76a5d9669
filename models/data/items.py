"""Finds the images and their labels in one item of a dataset, which may be a batch."""

from collections.abc import Mapping
from typing import Any

from querybench.models.data.arrays import as_array, as_labels
from querybench.models.data.examples import is_array
from querybench.models.data.headings import image_heading, label_heading
from querybench.models.data.text import Label
from querybench.models.errors import QuerybenchError

TITLE = "the dataset"

Example = tuple[Any, Label | None]  # an image and its label


def examples_in(item: Any) -> list[Example]:
    image, label = item, None
    if isinstance(item, Mapping):
        keys = {str(key): key for key in item}
        if not (heading := image_heading(list(keys))):
            raise QuerybenchError(f"The items of {TITLE} have the keys {', '.join(keys)}. Call one of them `image`.")
        image, labelled = item[keys.pop(heading)], label_heading(keys)
        if keys and not labelled:
            raise QuerybenchError(
                f"Beside the image, the items of {TITLE} have the keys {', '.join(keys)}. Call one of them `label`, "
                "or give the images alone."
            )
        label = item[keys[labelled]] if labelled else None
    elif isinstance(item, tuple | list) and item:
        if isinstance(item[0], tuple | Mapping):  # a batch that was not collated
            return [example for each in item for example in examples_in(each)]
        image, label = (*item, None)[:2]
    if not _is_batch(image):
        return [(image, _label(label))]
    if label is not None and (
        not hasattr(label, "__len__") or getattr(label, "ndim", 1) == 0 or len(label) != len(image)
    ):
        raise QuerybenchError(f"An item of {TITLE} has {len(image)} images, but not as many labels. Give each one.")
    return [(each, None if label is None else _label(label[row])) for row, each in enumerate(image)]


def _is_batch(image: Any) -> bool:
    if isinstance(image, list | tuple) and image and not isinstance(image[0], list | int | float):
        return True
    return is_array(image) and as_array(image).ndim == 4


def _label(value: Any) -> Label | None:
    if value is None or isinstance(value, str):
        return value
    if (array := as_array(value)).dtype.kind == "O" or array.ndim > 1:
        raise QuerybenchError(f"A label of {TITLE} is a {type(value).__name__}, and no class. Give a number or a name.")
    return as_labels(array[None], 1, TITLE)[0][0]
