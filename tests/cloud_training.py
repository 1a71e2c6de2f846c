"""The training run that the kill test starts again and again."""

import sys
from pathlib import Path

import torch
from networks import images, seeded

from qcnn_photonic.backends import CloudBackend
from qcnn_photonic.cloud.errors import UncertainSubmission
from qcnn_photonic.training import Recipe, fit

STEPS = 12
UNCERTAIN = 3


def train(url, token, folder):
    torch.set_num_threads(1)
    model = seeded((4, 4), 2)
    model.backend = CloudBackend(
        "qpu:ascella",
        url=url,
        token=token,
        journal=Path(folder, "run.db"),
        lowering="probed",
        gradient="spsa",
        samples=10_000,
        shot_budget=10**9,
        job_budget=2 * STEPS,
    )
    try:
        fit(model, images(model, 8), torch.arange(8) % 2, Recipe.choose(model, 8, steps=STEPS, batch=4))
    except UncertainSubmission:
        sys.exit(UNCERTAIN)
    model.save(Path(folder, f"{token}.safetensors"))
