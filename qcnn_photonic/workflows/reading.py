"""A model remembers how its training data was read, and later files are read in the same way."""

from pathlib import Path
from typing import Any

from ..data import Dataset
from ..data.assemble import Request
from ..data.axes import Shape
from ..data.pixels import Size
from ..data.sources import read
from ..errors import InputError
from ..model import QCNNClassifier


def reading_memo(data: Dataset, earlier: dict[str, Any]) -> dict[str, Any]:
    """Note the shape of the flat rows and the label column of `data`, or else keep those of the `earlier` memo."""
    memo: dict[str, Any] = {key: earlier[key] for key in ("row_shape", "label") if key in earlier}
    if data.row_shape is not None and data.row_shape != data.size:  # The model's own size tells any other.
        memo["row_shape"] = list(data.row_shape)
    if data.label_column:
        memo["label"] = data.label_column
    return memo


def load_for(
    model: QCNNClassifier, source: str | Path, label: str | None, size: Size | None, shape: Shape | None, labelled: bool
) -> Dataset:
    """Read a source as the model's training data was read, except for those options of `data.load` that are given."""
    memo, sides = model.split or {}, (model.input_shape[0], model.input_shape[1])
    size = size or (sides if model.resample else None)
    rows = shape or memo.get("row_shape", sides)
    usual_label = str(memo.get("label", ""))
    data = read(source, Request(label, size, rows, labelled, model.channels == 3, usual_label, shape is None))
    if data.size != sides:
        raise InputError(
            f"The model takes {sides[0]}×{sides[1]} images, and {source} gives {data.size[0]}×{data.size[1]}. "
            f"Pass `size={sides}`."
        )
    return data
