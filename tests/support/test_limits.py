import subprocess
import sys

# Each of these would take far more memory or time than the process is given, if it were attempted.
PAST_THE_LIMITS = """
import resource, sys, torch
from qcnn_photonic import QCNNClassifier as Model, QCNNError, QConv, QDense, QPool
from qcnn_photonic.backends import PercevalBackend
import psutil

room = psutil.Process().memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (room, room))
used = int(resource.getrusage(resource.RUSAGE_SELF).ru_utime)
resource.setrlimit(resource.RLIMIT_CPU, (used + 20, used + 20))
with open(sys.argv[1], "wb") as file:
    file.truncate(2**31 + 1)

def on_a_chip(side, images, lowering):
    model = Model((side, side), 2)
    model.backend = PercevalBackend("ideal", lowering)
    model(torch.rand(images, 1, side, side))

for attempt in [
    lambda: Model((10**6, 10**6), 2),
    lambda: Model((8, 8), 10**9),
    lambda: Model((8, 8), 2, [QConv(2, 1)] * 10**5 + [QDense()]),
    lambda: Model((512, 512), 2, [QDense()]),
    lambda: Model((512, 512), 2, [QConv(256, 1)] * 62 + [QPool(2), QDense()]),
    lambda: Model((256, 256), 10_000),
    lambda: Model((8, 8), 2, [QDense(mesh=range(10**12))]),
    lambda: Model.load(sys.argv[1]),
    lambda: on_a_chip(28, 1000, "routed"),
    lambda: on_a_chip(8, 100, "routed"),
    lambda: on_a_chip(128, 1, "probed"),
    lambda: on_a_chip(64, 1, "adaptive"),
]:
    try:
        attempt()
    except QCNNError as error:
        print(error)
"""


def test_input_past_a_limit_is_refused_at_once(tmp_path):
    result = subprocess.run([sys.executable, "-c", PAST_THE_LIMITS, tmp_path / "huge"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(result.stdout.splitlines()) == PAST_THE_LIMITS.count("lambda")
