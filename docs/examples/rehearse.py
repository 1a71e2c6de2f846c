"""Starts the emulator, and submits a 4×4 model to it: python rehearse.py MODEL"""

import subprocess
import sys
import tempfile

from qcnn_photonic.cloud.emulator import Emulator

with Emulator("ascella", seed=0) as emulator, tempfile.TemporaryDirectory() as scratch:
    command = [sys.executable, "-m", "qcnn_photonic", "submit", sys.argv[1], "bas", "--limit", "10"]
    command += ["--platform", emulator.platform, "--url", emulator.url, "--journal", f"{scratch}/rehearsal.db"]
    command += ["--lowering", "probed", "--shot-budget", "10000000", "--yes"]
    sys.exit(subprocess.run(command, check=False).returncode)
