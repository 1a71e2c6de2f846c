"""Two registers: the choice of a formula for their `Histories`, or for product states that stay pure."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ..network.program import Program
from .click_sums import ClickSums
from .click_tables import ClickTables
from .factors import Factors
from .histories import Histories
from .layout import Front, lay_out_front
from .meshes import Interferometer, matrices
from .pairs import Pairs, product_chances
from .single_photon import follow
from .tensors import Array, Constants, each_product, like


class TwoPhotons:
    """Evaluates one Program with two registers. It is one of `engine.Photons`."""

    def __init__(self, program: Program, meshes: Sequence[Interferometer]) -> None:
        self.meshes, front, modes = meshes, lay_out_front(program, len(program.front)), program.dense.modes
        inputs = np.concatenate([np.resize(own, max(front.after)) for own in program.dense.inputs])
        self._constants = Constants[tuple[Front, Pairs, Array]]((front, Pairs.of(modes), inputs))
        self._clicks: ClickTables | ClickSums | None = None
        if front.pools:
            tabled = ClickTables.suits(program, front)
            self._clicks = ClickTables(program, front) if tabled else ClickSums(program, front, meshes)
        self.takes_tiles = not isinstance(self._clicks, ClickSums)
        values = 6 * modes**2
        if self._clicks or program.rank is None:
            values += 6 * max(program.registers) ** 2 + (self._clicks.values_per_image if self._clicks else 0)
            values *= program.rank or 1
        self.values_per_image = values * (1 if program.real else 3)

    def run(self, images: Tensor | Factors, angles: Sequence[Tensor], weights: Tensor | None, v: float) -> Tensor:
        front, pairs, inputs = self._constants.beside(angles[-1])
        *convs, dense = matrices(self.meshes, angles)
        paths = follow(front, convs, dense)
        exits = like(dense, paths.injected).index_select(-2, inputs).view(-1, max(front.after), dense.shape[-1])
        tiles, weights = (1, None) if weights is None else (len(weights), pairs.spread(weights))
        if isinstance(images, Factors) and not self._clicks:
            loaded = images.rows * images.singular[:, :, None], images.columns
            a, b = (
                each_product((entering @ own).T, like(_images_last(vectors[:, None], tiles), own))
                for vectors, entering, own in zip(loaded, paths.entering, exits, strict=True)
            )
            return pairs.read(product_chances(a, b, v), weights)

        terms = images.terms() if isinstance(images, Factors) else images[:, None]
        histories = Histories.of(_images_last(terms, tiles), paths, exits, v)
        found = pairs.read(histories.no_click, weights)
        if self._clicks:
            found = found + self._clicks.read(histories, pairs, weights)
        return found.unflatten(-1, (terms.shape[1], -1)).sum(-2) if terms.shape[1] > 1 else found


def _images_last(terms: Tensor, tiles: int) -> Tensor:
    """Turn (images · tiles, terms, i, j) values into (i, j, tiles · terms · images) ones."""
    return terms.unflatten(0, (-1, tiles)).permute(3, 4, 1, 2, 0).flatten(2).contiguous()
