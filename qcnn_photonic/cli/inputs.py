"""The options that say which model and which images, and their loading."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from ..data import Dataset
    from ..model import QCNNClassifier

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")]
SOURCES = "digits, bas, custom-bas, digits-01, or an .npz, .npy, IDX or CSV file, or a folder of images."
Source = Annotated[str, typer.Argument(metavar="DATA", help=SOURCES)]
Limit = Annotated[int | None, typer.Option(min=1, help="Use only this many images.")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that this command did not write.")]


def load_model(path: Path) -> "QCNNClassifier":
    from ..model import QCNNClassifier

    return QCNNClassifier.load(path)


def tensor(data: "Dataset") -> "Tensor":
    import torch

    return torch.from_numpy(data.images).unsqueeze(1)


def _shape(option: str, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    sides = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX×,]\s*(\d{1,9})\s*)?", text)
    if sides is None:
        raise InputError(f"{option} must be like 8 or 6x10; got {text!r}.")
    return int(sides[1]), int(sides[2] or sides[1])


@dataclass
class Reading:
    size: Annotated[str | None, typer.Option(metavar="N", help="Resample the images to N×N, or to HxW.")] = None
    shape: Annotated[str | None, typer.Option(metavar="HxW", help="The shape of images stored as flat rows.")] = None
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="A CSV file's label column.")] = None

    def load(self, source: str, model: "QCNNClassifier | None", labelled: bool = True) -> "Dataset":
        """The images, at the size that `model` takes."""
        from ..data import load

        size, shape = _shape("--size", self.size), _shape("--shape", self.shape)
        if model is not None:
            size, shape = size or (model.input_shape if model.resample else None), shape or model.input_shape
        data = load(source, label=self.label, size=size, shape=shape, labelled=labelled)
        if model is not None and data.images.shape[1:] != model.input_shape:
            (h, w), (found_h, found_w) = model.input_shape, data.images.shape[1:]
            raise InputError(
                f"The model takes {h}×{w} images, and {source} gives {found_h}×{found_w}. Pass --size {h}x{w}."
            )
        return data

    def unseen(self, source: str, model: "QCNNClassifier", limit: int | None, labelled: bool) -> tuple["Dataset", bool]:
        """The images to score, and whether they are the part that the model's training held out."""
        from ..data import held_out

        data = self.load(source, model, labelled)
        test = None if model.split is None else held_out(data, model.split)
        return (data if test is None else test).subset(slice(limit)), test is not None


def which_images(count: int, held_out: bool) -> str:
    return f"{count:,} images{', held out from its training data' if held_out else ''}"
