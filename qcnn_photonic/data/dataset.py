"""The one form that every source of images is read into."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import InputError, InputTypeError, argument, brief, counted, listed, whole_number
from .axes import checked_sides
from .identity import sampling_keys
from .labels import label_text, natural_key
from .pixels import check_room, prepare


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Images of one size, with their labels and where each came from. `load` makes one.

    It is also a data set for torch's `DataLoader`, which gives batches of images and class indices from it.

    Attributes:
        images: (N, H, W) float32, or (N, 3, H, W) in colour, with pixel values as stored. A table is float64.
        labels: (N,) text, where "" marks an image without a label. None if no image has one.
        origins: (N,) text that names each image's file and row.
        test: (N,) bool, true in the test part, if the source has a split of its own.
        greyed: Whether the source had colour, which was turned to grey.
        row_shape: How each image was read from a flat row, as the `shape` of `load`. None for other sources.
        stored_size: The first image's height and width in its source, before any resampling.
        label_column: The name or number of the CSV column that held the labels. None for other sources.
        class_names: The classes by which `data[i]` numbers its label. A subset keeps those of its whole.
        columns: The names of a table's columns, with "" where it has no header. Each row is then a 1×N input.
            None for images.
        left_out: The names of all the source's files, arrays, rows and columns that were not read, by their kind.

    Examples:
        >>> from qcnn_photonic.data import load
        >>> few = load("digits").only([0, 2]).sample(10)
        >>> few.batch().shape, few.classes()
        ((10, 1, 8, 8), ['0', '2'])
        >>> np.bincount(few.targets(few.classes())).tolist()
        [5, 5]
    """

    images: np.ndarray
    labels: np.ndarray | None
    origins: np.ndarray
    test: np.ndarray | None = None
    greyed: bool = False
    row_shape: tuple[int, ...] | None = None
    stored_size: tuple[int, int] | None = None
    label_column: str | None = None
    class_names: Sequence[str] | None = None
    columns: tuple[str, ...] | None = None
    left_out: dict[str, list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"<Dataset: {self._description()}>"

    def __getitem__(self, index: int) -> np.ndarray | tuple[np.ndarray, int]:
        """Give one (channels, H, W) image and its class index, or the image alone if there are no labels."""
        image = self.batch()[index]
        return image if self.labels is None else (image, int(self._targets[index]))

    @cached_property
    def _targets(self) -> np.ndarray:
        return self.targets(self.class_names or self.classes())

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of each image."""
        return self.images.shape[-2], self.images.shape[-1]

    @property
    def channels(self) -> int:
        """1 for grey and 3 for colour."""
        return self.batch().shape[1]

    def _description(self) -> str:
        (height, width), classes = self.size, self.classes()
        what = f"{counted(len(self), 'colour image' if self.channels == 3 else 'grey image')} of {height}×{width}"
        if self.stored_size and self.stored_size != self.size:
            what += " (resampled from {}×{})".format(*self.stored_size)
        if self.columns:
            what = f"a table of {counted(len(self), 'row')} and {counted(width, 'column')}"
        return f"{what}, in {counted(len(classes), 'class', 'classes')}: {listed(classes)}" if classes else what

    def summary(self) -> list[str]:
        """Say what was read in one line, and in another what was left out, if anything was."""
        left = "; ".join(f"{kind}: {listed(names, 3, repr)}" for kind, names in self.left_out.items())
        return [f"Read {self._description()}.", *([f"Left out {left}."] if left else [])]

    def report(self) -> dict[str, Any]:
        """The facts of `summary` in full, for JSON."""
        return {
            "kind": "table" if self.columns else "images",
            "inputs": len(self),
            "shape": list(self.images.shape[1:]),
            "columns": self.columns,
            "classes": self.classes(),
            "left_out": self.left_out,
        }

    def batch(self) -> np.ndarray:
        """The images as a model takes them: an (N, channels, H, W) view, ready for `torch.from_numpy`."""
        return self.images if self.images.ndim == 4 else self.images[:, None]

    def subset(self, indices: Sequence[int] | np.ndarray | slice) -> "Dataset":
        """Pick images by position.

        Args:
            indices: A list of positions, an (N,) mask or a slice. The result follows its order.
        """
        rows = np.arange(len(self))[indices]
        return replace(
            self,
            images=self.images[rows],
            labels=None if self.labels is None else self.labels[rows],
            origins=self.origins[rows],
            test=None if self.test is None else self.test[rows],
            class_names=self.class_names or self.classes(),
        )

    def sample(self, count: int | None) -> "Dataset":
        """Draw a fair sample, in which each class has its share and the images keep their order.

        The images' content decides the draw, so it repeats for a shuffled or rescaled copy of the data.
        A larger sample holds every smaller one.

        Args:
            count: The most images to keep. None keeps all.
        """
        if count is None or whole_number("The number of images", count, 1, sys.maxsize) >= len(self):
            return self
        drawn = np.argsort(sampling_keys(self.images), kind="stable")
        labels = np.zeros(len(self)) if self.labels is None else self.labels[drawn]
        # Spread each class evenly from 0 to 1. Then every stretch from 0 holds the classes in proportion.
        places = np.empty(len(self))
        sizes = np.unique(labels, return_counts=True)[1]
        places[np.argsort(labels, kind="stable")] = np.concatenate([(np.arange(n) + 0.5) / n for n in sizes])
        return self.subset(np.sort(drawn[np.argsort(places, kind="stable")[:count]]))

    def only(self, classes: Iterable[object]) -> "Dataset":
        """Keep the images of some classes.

        Args:
            classes: Their names, as text or numbers. A name that no image has is an error.
        """
        if isinstance(classes, str) or not isinstance(classes, Iterable):
            raise InputTypeError(f"Expected a list of classes, such as [0, 2, 4]; got {brief(classes)}.")
        wanted, present = [label_text(name) for name in classes], self.classes()
        if (missing := [name for name in wanted if name not in present]) or not wanted:
            choice = listed(present) or "images that have labels"
            raise InputError(f"Pick classes from {choice}; got {listed(missing) or 'none'}.")
        return replace(self.subset(np.isin(np.asarray(self.labels), wanted)), class_names=None)

    def resampled(self, size: tuple[int, int]) -> "Dataset":
        """The images at another size, as `load` would give them from the same source.

        Args:
            size: The new (height, width).
        """
        size = checked_sides("size", size)
        if size == self.size:
            return self
        check_room("The data set", len(self), size, self.channels)
        images = prepare(self.batch(), self.origins.tolist(), size, self.channels, may_be_blank=False)
        return replace(self, images=images, columns=None)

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
        """Number the labels for a model.

        Args:
            class_names: The model's classes, in the order of its logits.

        Returns:
            (N,) int64, the position of each image's label in `class_names`.
        """
        positions = {label_text(name): i for i, name in enumerate(class_names)}
        labels = self.require_labels()
        for label, origin in zip(labels, self.origins, strict=True):
            if label not in positions:
                raise InputError(
                    f"{origin} has the label {label!r}, but the model's classes are {listed(class_names)}. "
                    f"Correct the label, keep only the model's with {argument('classes')}, or train with this class."
                )
        return np.array([positions[label] for label in labels], dtype=np.int64)
