import pytest
import torch

from qcnn_photonic.chip.hardware import load_hardware
from qcnn_photonic.errors import InputError
from qcnn_photonic.lowerings import LOWERINGS, fitted_circuit
from qcnn_photonic.presets import preset


@pytest.mark.parametrize("chip", ["belenos", "ascella"])
def test_a_chips_preset_fits_it_whole_in_two_settings_an_image(chip):
    model = preset(chip, num_classes=7)
    hardware, lowering = model.trained_for
    assert (hardware, lowering, model.resample) == (load_hardware(chip), "routed", True)
    assert fitted_circuit(model.program, hardware, lowering).modes <= hardware.modes
    x = torch.rand(3, 1, *model.input_shape, generator=torch.Generator().manual_seed(0))
    assert LOWERINGS[lowering].count(model.final_state(x)) == [2, 2, 2]
    assert model(x).shape == (3, 7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("belenus",), "belenos, ascella, ascella-tiled, paper-4x4 or paper-8x8; got 'belenus'"),
        ((["belenos"],), "The preset must be"),
        (
            ("paper-8x8", 10),
            "two classes .* got 10. The presets ascella-phases, belenos, ascella, ascella-tiled take any number",
        ),
        (("belenos", 0), "num_classes"),
    ],
)
def test_a_preset_that_does_not_exist_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        preset(*arguments)
