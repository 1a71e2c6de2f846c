"""Users' names on a chart: as plain text, and in fonts that have their characters."""

from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib import font_manager, patheffects
from matplotlib.figure import Figure


def legible(names: Sequence[str], longest: int) -> tuple[list[str], dict[str, Any]]:
    """The names as they can be drawn, cut to `longest` characters, and the options of a text that draws them.

    The style's font has no Chinese, for one, so other installed fonts are added. A character that none of them has
    is written as its code point, which still tells names apart where an empty box would not.
    """
    names = [_shortened(name, longest) for name in names]
    missing = _lacking(font_manager.findfont(font_manager.FontProperties()), set("".join(names)))
    unprintable = {each for each in missing if not each.isprintable()}
    others: list[str] = []
    # Sans-serif fonts go first. The "Last Resort" font has a box for every character.
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: ("Sans" not in font.name, font.name)):
        if missing - unprintable and font.weight == 400 and font.style == "normal" and "Last Resort" not in font.name:
            path = font_manager.findfont(font_manager.FontProperties(family=[font.name]))
            if (rest := _lacking(path, missing) | unprintable) != missing:
                missing, others = rest, [*others, font.name]
    options: dict[str, Any] = {"parse_math": False}
    if others:  # They are drawn as outlines, since not every kind of font can be embedded in a PDF.
        options |= {"family": [*matplotlib.rcParams["font.family"], *others], "path_effects": [patheffects.Normal()]}
    codes = {ord(each): f"[U+{ord(each):04X}]" for each in missing}
    return [name.translate(codes) for name in names], options


def title(figure: Figure, text: str, longest: int) -> None:
    """Give the figure a title that may hold a user's names, with each line cut to `longest` characters."""
    lines, lettering = legible(text.split("\n"), longest)
    figure.suptitle("\n".join(lines), size="medium", **lettering)


def _shortened(name: str, longest: int) -> str:
    """The name without its middle, since names often differ only at their ends."""
    return name if len(name) <= longest else f"{name[: longest // 2]}…{name[-((longest - 1) // 2) :]}"


def _lacking(font_path: str, characters: set[str]) -> set[str]:
    font = font_manager.get_font(font_path)
    return {each for each in characters if not font.get_char_index(ord(each))}
