"""A model remembers how its training data was read, and later files are read in the same way."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..backends.requests import check_range
from ..data import Dataset
from ..data.assemble import Request
from ..data.axes import Shape
from ..data.pixels import Size
from ..data.sources import read
from ..errors import InputError, argument
from ..model import QCNNClassifier


def reading_memo(data: Dataset, earlier: dict[str, Any]) -> dict[str, Any]:
    """Note the flat rows' shape and the label column, or else keep those of the `earlier` memo."""
    memo: dict[str, Any] = {key: earlier[key] for key in ("row_shape", "label") if key in earlier}
    if data.row_shape is not None and data.row_shape != data.size:  # The model's own size tells any other.
        memo["row_shape"] = list(data.row_shape)
    if data.label_column:
        memo["label"] = data.label_column
    return memo


def load_for(
    model: QCNNClassifier, source: str | Path, label: str | None, size: Size | None, shape: Shape | None, labelled: bool
) -> Dataset:
    """Read a source as the model's training data was read, but for the options given. A table's columns go by name."""
    memo, sides = model.split or {}, (model.input_shape[0], model.input_shape[1])
    size = size or (sides if model.resample else None)
    rows, columns = shape or memo.get("row_shape", sides), model.columns
    request = Request(label, size, rows, labelled, model.channels == 3, columns, usual_shape=shape is None)
    request = replace(request, may_be_blank=model.program.phases is not None)
    data = read(source, replace(request, usual_label=str(memo.get("label", "")), usual_classes=model.class_names))
    if data.size != sides:
        takes = f"a table of {sides[1]} columns" if columns else f"{sides[0]}×{sides[1]} images"
        advice = "Give it such a table." if columns else f"Pass {argument('size', sides)}."
        raise InputError(f"The model takes {takes}, and {source} gives {data.size[0]}×{data.size[1]}. {advice}")
    check_range(model, data.batch())
    return data
