"""Starts the emulator of the chip that a model was trained for, and submits to it: python rehearse.py MODEL [DATA]"""

import subprocess
import sys
import tempfile

from qcnn_photonic import QCNNClassifier
from qcnn_photonic.cloud.emulator import Emulator

path, source = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "bas"
model = QCNNClassifier.load(path)
chip = "ascella" if model.trained_for is None else model.trained_for.hardware

with Emulator(chip, seed=0) as emulator, tempfile.TemporaryDirectory() as scratch:
    command = [sys.executable, "-m", "qcnn_photonic", "submit", path, source, "--limit", "200"]
    command += ["--platform", emulator.platform, "--url", emulator.url, "--journal", f"{scratch}/rehearsal.db"]
    command += ["--credit-budget", "200", "--out", f"{scratch}/answers.csv", "--yes"]
    if not (model.program.rank or model.program.phases):  # Each image would take more than a job.
        command += ["--lowering", "probed"]
    sys.exit(subprocess.run(command, check=False).returncode)
