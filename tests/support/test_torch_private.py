"""Private names of torch stay in one file."""

from pathlib import Path

from networks import seeded
from torch import nn

from qcnn_photonic._support import torch_private


def test_no_other_file_uses_a_private_name():
    for path in Path(torch_private.__file__).parents[1].rglob("*.py"):
        source = path.read_text()
        assert path.name == "torch_private.py" or not any(f"torch.{m}_" in source for m in ("", "utils.")), path


def test_no_private_method_of_a_module_is_overridden():
    for module in [*seeded((4, 4), 2).modules(), *seeded((4, 4), 2, detector_groups=[[0]]).modules()]:
        ours = [kind for kind in type(module).__mro__ if kind.__module__.startswith("qcnn_photonic")]
        assert not [
            name for kind in ours for name in vars(kind) if name[0] == "_" != name[1] and name in dir(nn.Module)
        ]
