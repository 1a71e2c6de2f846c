import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qcnn_photonic import QCNNError
from qcnn_photonic.chip.coincidences import coincidences
from qcnn_photonic.chip.hardware import Noise, indistinguishability_from, load_hardware

MINIMAL = 'name = "mine"\nmodes = 16\n'


def load(tmp_path, content):
    (tmp_path / "chip.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_hardware(tmp_path / "chip.toml")


def test_shipped_configs():
    assert [load_hardware(name).modes for name in ("ascella", "Belenos")] == [12, 24]
    assert load_hardware("ideal").feed_forward
    with pytest.raises(QCNNError, match="ascella, belenos, ideal"):
        load_hardware("altair")


def test_defaults(tmp_path):
    chip = load(tmp_path, MINIMAL)
    assert (chip.detectors, chip.feed_forward, chip.superposed_input) == ("threshold", False, False)
    assert chip.noise == Noise(indistinguishability=1, g2=0, transmittance=1)


def test_as_windows_and_people_write_it(tmp_path):
    clean = load(tmp_path, MINIMAL + 'detectors = "pnr"\n[noise]\ng2 = 0.0\ntransmittance = 1.0')
    typed = "\ufeffName='mine'\r\n\r\nMODES = 16\r\nDetectors='PNR'\r\n[Noise]\r\nG2=0\r\ntransmittance=1"
    assert load(tmp_path, typed) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('name = "mine"', "'modes' is required"),
        (MINIMAL + "detector = 'pnr'", "Unknown key 'detector'"),
        (MINIMAL + "g2 = 0.1", r"Unknown key 'g2'.*under \[noise\]"),
        (MINIMAL + "[noise]\nindistinguishability = 87", "'noise.indistinguishability' is 87.*not percentages"),
        (MINIMAL + "[noise]\ntransmittance = nan", "'noise.transmittance'"),
        (MINIMAL + "feed_forward = 'no'", "'feed_forward'"),
        (MINIMAL + "[noise]\noutput_efficiencies = [1, 1]", "each of 16 modes; got 2"),
        (MINIMAL + "[noise]\noutput_efficiencies = [116]", "not percentages"),
        (MINIMAL + "Modes = 2", "given twice"),
        (MINIMAL + "[noise]\ng2 = 0,1", "line 4"),
        (MINIMAL + "#" * 70_000, "too large"),
    ],
    ids=lambda value: value[-24:],
)
def test_an_error_names_the_key(tmp_path, content, message):
    with pytest.raises(QCNNError, match=message):
        load(tmp_path, content)


keys = st.sampled_from(["detectors", "noise", "noise.g2", "noise.transmittance", "seconds_per_setting", "Name"])
values = st.sampled_from(["0", "-1", "0.5", "inf", "1e999", "true", "'pnr'", "[1]", "{a=1}", "1979-05-27", "9" * 5000])


@given(content=st.binary(max_size=40) | st.lists(st.builds("{} = {}\n".format, keys, values), max_size=3).map("".join))
def test_any_file_gives_hardware_or_our_error(tmp_path, content):
    try:
        chip = load(tmp_path, content if isinstance(content, bytes) else MINIMAL + content)
    except QCNNError:
        return
    assert (chip.name, chip.modes) == ("mine", 16)
    assert 0 < chip.noise.transmittance <= 1


def test_the_chips_own_errors(tmp_path):
    chip = load(tmp_path, MINIMAL + f"clock_mhz = 2\n[noise]\nmesh_error = 0.1\noutput_efficiencies = {[1, 0.5] * 8}")
    assert chip.noise.efficiencies(3).tolist() == [1, 0.5, 1]
    assert chip.seconds(10**6) == 0.5
    assert load(tmp_path, MINIMAL).noise.efficiencies(3).tolist() == [1, 1, 1]
    with pytest.raises(QCNNError, match=r"'noise.g2' is 2"):
        Noise(g2=2)


@pytest.mark.parametrize(("name", "hom"), [("ascella", 0.875), ("belenos", 0.88)])
def test_shipped_chips_take_their_indistinguishability_from_hom_and_g2(name, hom):
    noise = load_hardware(name).noise
    assert noise.indistinguishability == round(indistinguishability_from(hom, noise.g2), 2)
    # The two outputs of a balanced splitter, against half the rate that photons which do not interfere give.
    splitter = torch.tensor([[[1, 1], [1, -1]]], dtype=torch.complex128) / 2**0.5
    assert 1 - coincidences(splitter, noise, torch.tensor([[0], [1]])).item() / 0.5 == pytest.approx(hom, abs=0.005)
