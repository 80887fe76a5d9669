"""What is kept of a substitute's training, in its weights file and in records. It needs no PyTorch to read."""

from pydantic import BaseModel

CHOSEN_ON_TEST_DATA = "selection=test_data"


class Period(BaseModel, frozen=True):
    """A tenth of the training."""

    queries: int  # so far
    agreement: float  # per cent of new generated images on which the substitute gave the target's label
    commonest: float  # per cent of them that the target put in its most frequent class
    # These two are measured on test images once training is over, if the dataset is on disk. Both are per cent.
    accuracy: float | None = None
    transfer: float | None = None  # of untargeted BIM

    @property
    def collapsed(self) -> bool:
        return self.commonest > 90


class History(BaseModel, frozen=True):
    target_checksum: str
    queries: int  # those that the substitute learnt from, up to the last period
    calls: int  # also retries, and steps that an interruption made it repeat
    assessment_calls: int  # on test images, afterwards
    periods: list[Period]
    kept: int  # the index of the period whose weights were kept
    changes: list[str]  # the settings that differ from the recipe's, as NAME=VALUE
    generated: str  # an image from each branch, at the end of the kept period, as a PNG in base64

    @property
    def chosen_on_test_data(self) -> bool:
        return CHOSEN_ON_TEST_DATA in self.changes

    @property
    def shortfall(self) -> str | None:
        """Why this is less than the DaST of the recipe. The authors' way of choosing is no such reason."""
        if changes := [change for change in self.changes if change != CHOSEN_ON_TEST_DATA]:
            return f"trained with {', '.join(changes)}"
        kept, last = self.periods[self.kept], self.periods[-1]
        if not last.collapsed:
            return None
        if kept is last:  # as with replay, which has no generator to collapse
            return f"whose target gave {last.commonest:.0f} % of its last questions one label, or none"
        return f"collapsed after {kept.queries:,} queries"
