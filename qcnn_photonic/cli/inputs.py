"""The options that say which model, which images and which files, and their loading."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import qcnn_photonic as qp

from ..errors import InputError
from .messages import say

if TYPE_CHECKING:
    from ..data import Dataset
    from ..model import QCNNClassifier
    from ..workflows import Selection

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")]
SOURCES = "digits, bas, custom-bas, digits-01, or an .npz, .npy, IDX or CSV file, or a folder of images."
Source = Annotated[str, typer.Argument(metavar="DATA", help=SOURCES)]
Limit = Annotated[int | None, typer.Option(min=1, help="Use only a fair sample of this many images.")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that this command did not write.")]
Stages = Annotated[str | None, typer.Option(help='The default is "QConv(2, 2), QPool(2), QDense()".')]
Preset = Annotated[
    str | None,
    typer.Option(
        help="ascella-phases (one setting per input), ascella-tiled, belenos, ascella, paper-4x4 or paper-8x8."
    ),
]
ClassWeight = Annotated[str | None, typer.Option(metavar="balanced", help="Give every class the same weight.")]
Device = Annotated[str, typer.Option(metavar="NAME", help="Where to simulate: cpu, cuda or cuda:N.")]


def load_model(path: Path, device: str = "cpu") -> "QCNNClassifier":
    return qp.QCNNClassifier.load(path).to(qp.training.pick_device(device))


def is_model(path: Path) -> bool:
    from ..model.storage import read_model

    try:
        read_model(path)
    except InputError:
        return False
    return True


def check_different(*paths: Path) -> None:
    """Refuse paths that name one file, so that no result replaces another, or the journal."""
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise InputError(f"Expected different files for the results and the counts; got {', '.join(map(str, paths))}.")


def parse_sides(option: str, text: str, most: int = 2) -> tuple[int, ...]:
    """Read two to `most` sides, such as 6x10. A single number stands for a square."""
    sides = [side.strip() for side in re.split("[xX×,]", text)]
    if len(sides) > most or not all(re.fullmatch("[0-9]{1,9}", side) for side in sides):
        raise InputError(f"{option} must be like 8 or 6x10{' or 32x32x3' if most > 2 else ''}; got {text!r}.")
    return tuple(map(int, sides * 2 if len(sides) == 1 else sides))


@dataclass
class Reading:
    size: Annotated[str | None, typer.Option(metavar="N", help="Resample the images to N×N, or to HxW.")] = None
    shape: Annotated[str | None, typer.Option(metavar="HxW", help="Of flat rows, as 28x28 or 32x32x3.")] = None
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="A CSV file's label column.")] = None
    classes: Annotated[str | None, typer.Option(metavar="A,B", help="Use only these classes, as in 0,2,4.")] = None
    colour: Annotated[bool, typer.Option("--colour", help="Keep the images' colour. A model remembers it.")] = False

    def load(
        self, source: str, model: "QCNNClassifier | None", labelled: bool = True, quietly: bool = False, **wishes: Any
    ) -> "Dataset":
        """The images as `model` takes them, or else as the `wishes` of a `Request` say. What is left out is said."""
        from ..data.sources import Request, read
        from ..workflows.reading import load_for

        size: Any = None if self.size is None else parse_sides("--size", self.size)
        shape = None if self.shape is None else parse_sides("--shape", self.shape, 3)
        if model is None:
            data = read(source, Request(self.label, size, shape, labelled, self.colour, **wishes))
        else:
            self._check_kind(model)
            data = load_for(model, source, self.label, size, shape, labelled)
        data = data if self.class_names is None else data.only(self.class_names)
        for line in data.summary() if (labelled or data.left_out) and not quietly else ():
            say(line)
        return data

    @property
    def class_names(self) -> list[str] | None:
        return None if self.classes is None else self.classes.split(",")

    def whole(self, source: str, model: "QCNNClassifier", labelled: bool = True) -> "Dataset":
        """The images of every class, since only all of them can tell a model's test part."""
        return replace(self, classes=None).load(source, model, labelled)

    def to_classify(self, source: str, model: "QCNNClassifier", limit: int | None = None) -> "Selection":
        """The images for a chip. Of labelled data, those that a test score may count, if there are any."""
        data, classes = self.whole(source, model, labelled=False), self.class_names
        if data.labels is not None and len((selection := qp.workflows.select(model, data, limit, classes)).data):
            return selection
        return qp.workflows.Selection.of(model, (data if classes is None else data.only(classes)).sample(limit))

    def refuse(self, needed: str) -> None:
        """Where there are no images to read, none of these options may be given."""
        if given := [f"--{name}" for name, value in vars(self).items() if value not in (None, False)]:
            raise InputError(f"{given[0]} says how to read images. Give {needed} too, or leave it out.")

    def _check_kind(self, model: "QCNNClassifier") -> None:
        channels = model.channels
        if len(model.input_shape) != 2 or channels not in (1, 3):
            raise InputError(
                f"The command line reads grey and colour images, and this model takes inputs of shape "
                f"{(channels, *model.input_shape)}. Run it from Python."
            )
        if self.colour and channels == 1:
            raise InputError(
                "This model takes grey images. Leave out --colour, or train with it alone or --preset ascella-phases."
            )
