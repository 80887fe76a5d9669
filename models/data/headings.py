"""Tells the images and the labels among the columns of a table, or the keys of an example."""

from collections.abc import Iterable, Sequence

from querybench.models.data.text import bare

IMAGE_HEADINGS = ("image", "images", "img", "imgs", "pixelvalues", "pixels", "jpg", "png", "x", "input", "inputs")
# For labels, the surest first. Those of the second kind may as well head something else, such as the classes to aim at.
SURE_HEADINGS = (
    *("label", "labels", "truelabel", "trueclass", "groundtruth", "gt", "finelabel", "labelid", "labelname"),
    *("classid", "classindex", "classidx", "class", "classname"),
)
LIKELY_HEADINGS = ("target", "category", "categoryid", "cls", "species", "breed", "diagnosis", "digit", "y")


def image_heading(headings: Sequence[str]) -> str | None:
    return next((heading for known in IMAGE_HEADINGS for heading in headings if bare(heading) == known), None)


def label_heading(headings: Iterable[str]) -> str | None:
    """The one that heads the labels, if any says so."""
    named = {heading: bare(heading) for heading in headings}
    for known in (*SURE_HEADINGS, *LIKELY_HEADINGS):
        is_coordinate = known == "y" and "x" in named.values()
        if len(found := [heading for heading in named if named[heading] == known]) == 1 and not is_coordinate:
            return found[0]
    return None
