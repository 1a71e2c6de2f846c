"""A lab that knows only what an export's README.md says. It imports nothing from the package."""

import re

import numpy as np

SPLITTER = np.array([[1, 1j], [1j, 1]]) / 2**0.5


class Bench:
    """A mesh with one fixed error for each phase shifter, and detectors whose efficiencies differ by ± `spread`."""

    def __init__(self, modes, inputs, seed=0, phase_error=0.03, spread=0.3, pnr=False):
        self.modes, self.inputs, self.pnr, self.rng = modes, list(inputs), pnr, np.random.default_rng(seed)
        self.uppers = [mode for column in range(modes) for mode in range(modes - 1) if mode % 2 == column % 2]
        self.errors = self.rng.normal(0, phase_error, (2, len(self.uppers)))
        self.efficiencies = self.rng.uniform(1 - spread, 1 + spread, modes)

    @classmethod
    def of(cls, folder, **options):
        text = (folder / "README.md").read_text()
        modes, *inputs = map(int, re.search(r"has (\d+) modes, .* modes (\d+) and (\d+)", text).groups())
        return cls(modes, inputs, pnr="saw both photons" in text, **options)

    def rates(self, theta, phi):
        light = np.tile(np.eye(self.modes, dtype=complex)[:, self.inputs], (len(theta), 1, 1))
        for mode, inner, outer in zip(self.uppers, (theta + self.errors[0]).T, (phi + self.errors[1]).T, strict=True):
            for phase in (outer, inner):
                light[:, mode] *= np.exp(1j * phase)[:, None]
                light[:, mode : mode + 2] = SPLITTER @ light[:, mode : mode + 2]
        paths = light[:, :, None, 0] * light[:, None, :, 1]
        seen = np.triu(np.outer(self.efficiencies, self.efficiencies)) * (
            1 - np.eye(self.modes) * (0.5 if self.pnr else 1)
        )
        return np.abs(paths + paths.mT) ** 2 * seen

    def measure(self, theta, phi, samples):
        """Count until `samples` pairs of photons have been sent, which may be a figure for each setting."""
        return self.rng.poisson(self.rates(theta, phi) * np.reshape(5000 if samples is None else samples, (-1, 1, 1)))

    def run(self, folder, seconds=1.0):
        """Dial an export, and return the rows (setting, first, second, count) for that many times the advised time."""
        phases = np.loadtxt(folder / "phases.csv", delimiter=",", skiprows=1).reshape(-1, len(self.uppers), 5)
        advised = int(re.search(r"about ([\d,]+)", (folder / "README.md").read_text())[1].replace(",", ""))
        counts = self.measure(phases[..., 3], phases[..., 4], advised * seconds)
        return np.column_stack([*counts.nonzero(), counts[counts.nonzero()]])


def save(path, rows, header="setting,first,second,count"):
    np.savetxt(path, rows, "%.12g", ",", header=header, comments="")
    return path
