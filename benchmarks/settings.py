"""Accuracy against settings per image, on both virtual chips: python benchmarks/settings.py settings.png"""

import argparse
import statistics
from pathlib import Path
from typing import NamedTuple

import torch
from accuracy import Network, chip_score, header, percent, row
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qcnn_photonic.charts.style import PAGE, file_bytes, new_figure, styled

SIDES = {"belenos": 12, "ascella": 6}
RANKS = (1, 2, 4, None)
SPLITS = 3
SHORT_RECIPE = {"steps": 1000, "restarts": 1}
COLOURS = {"QPool": "C1", "QMerge": "C0", "No conv or pool": "C2"}


class Point(NamedTuple):
    chip: str
    kind: str
    rank: int | None
    settings: float
    accuracies: list[float]
    trained_on_chip: bool


def network(chip: str, kind: str, rank: int | None) -> Network:
    if kind in ("QPool", "QMerge"):
        return Network.pooled(chip, "routed", SIDES[chip], rank, kind)
    return Network(chip, "routed", SIDES[chip], f"{f'QLoad({rank}), ' if rank else ''}QDense(bunching=False)")


def measure(chip: str, kind: str, rank: int | None) -> Point:
    scores = [chip_score(network(chip, kind, rank), "digits", seed, **SHORT_RECIPE) for seed in range(SPLITS)]
    _, accuracies, settings, samples, trained_on_chip = zip(*scores, strict=True)
    point = Point(chip, kind, rank, statistics.fmean(settings), list(accuracies), trained_on_chip[0])
    row(chip, kind, rank or "exact", f"{point.settings:,.0f}", f"{max(samples):,}", percent(accuracies))
    return point


def draw_curve(axes: Axes, points: list[Point]) -> None:
    colour = COLOURS[points[0].kind]
    means = [100 * statistics.fmean(point.accuracies) for point in points]
    spreads = [100 * statistics.pstdev(point.accuracies) for point in points]
    axes.errorbar([point.settings for point in points], means, spreads, color=colour, elinewidth=0.8)
    for point, mean in zip(points, means, strict=True):
        face = colour if point.trained_on_chip else "white"
        axes.plot(
            point.settings, mean, "o" if point.rank else "s", color=colour, markerfacecolor=face, markersize=4, zorder=3
        )


@styled
def draw(points: list[Point]) -> Figure:
    figure = new_figure(PAGE, 3.1)
    panels = figure.subplots(1, len(SIDES), sharex=True, sharey=True)
    for axes, (chip, side) in zip(panels, SIDES.items(), strict=True):
        for kind in COLOURS:
            draw_curve(axes, [point for point in points if (point.chip, point.kind) == (chip, kind)])
        title = f"Virtual {chip.title()} (simulated), digits at {side}×{side}, routed"
        axes.set(title=title, xlabel="settings per image", xscale="log")
        axes.xaxis.set_major_formatter("{x:,.0f}")
    panels[0].set(ylabel="test accuracy, %", ylim=(None, 100))

    key = panels[0]
    for kind, colour in COLOURS.items():
        key.plot([], color=colour, label=kind)
    key.plot([], "ko", label="QLoad of rank 1, 2 and 4")
    key.plot([], "ks", markerfacecolor="white", label="Exact image")
    key.plot([], "ko", markerfacecolor="white", label="Hollow: trained without the chip's errors")
    figure.legend(loc="outside lower center", ncols=3)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    picture = parser.parse_args().picture
    torch.set_num_threads(1)
    header("Chip", "Network", "Rank", "Settings per image", "Samples, at most", "Test accuracy, %")
    figure = draw([measure(chip, kind, rank) for chip in SIDES for kind in COLOURS for rank in RANKS])
    picture.write_bytes(file_bytes(figure, picture.suffix[1:]))
