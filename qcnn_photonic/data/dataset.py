"""The one form that every source of images is read into."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from .labels import label_text, natural_key


@dataclass(frozen=True, eq=False)
class Dataset:
    """Grey images of one size, with their labels and where each came from."""

    images: np.ndarray
    """(N, H, W) float32, with pixel values as stored."""
    labels: np.ndarray | None
    """(N,) text, where "" marks an image without a label; None if no image has one."""
    origins: np.ndarray
    """(N,) text that names each image's file and row."""
    test: np.ndarray | None = None
    """(N,) bool, true in the test part, if the source has a split of its own."""

    def __len__(self) -> int:
        return len(self.images)

    def subset(self, indices: Sequence[int] | np.ndarray | slice) -> "Dataset":
        """The images that a list of positions, a mask or a slice picks, in that order."""
        rows = np.arange(len(self))[indices]
        return Dataset(
            self.images[rows],
            None if self.labels is None else self.labels[rows],
            self.origins[rows],
            None if self.test is None else self.test[rows],
        )

    def classes(self) -> list[str]:
        """The distinct labels, numbers in order of value and words alphabetically."""
        return [] if self.labels is None else sorted(set(self.labels.tolist()) - {""}, key=natural_key)

    def require_labels(self) -> list[str]:
        """Every image's label, or an error that names the first image without one."""
        labels = [""] * len(self) if self.labels is None else self.labels.tolist()
        if "" in labels:
            raise InputError(f"{self.origins[labels.index('')]} has no label. Give it one, or remove it.")
        return labels

    def targets(self, class_names: Sequence[str]) -> np.ndarray:
        """The position of each image's label in `class_names`, as int64."""
        positions = {label_text(name): i for i, name in enumerate(class_names)}
        labels = self.require_labels()
        for label, origin in zip(labels, self.origins, strict=True):
            if label not in positions:
                raise InputError(
                    f"{origin} has the label {label!r}, but the model's classes are "
                    f"{reprlib.repr(list(class_names))}. Correct the label, or train with this class."
                )
        return np.array([positions[label] for label in labels], dtype=np.int64)
