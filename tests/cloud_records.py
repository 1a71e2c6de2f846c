"""The platforms' records in each form that a third party saw, written out apart from the emulator's."""

import flask
import perceval as pcvl
from perceval.runtime import CommandFactory
from perceval.runtime.error_mitigation import DetectorBalancing
from perceval.runtime.platform_specs import PlatformSpecs, serialize_specs_backward_compatibility

BELENOS_OUTPUTS = [116, 100, 83, 89, 116, 74, 102, 91, 106, 90, 110, 104,
                   81, 92, 80, 113, 98, 124, 110, 108, 58, 114, 95, 100]  # fmt: skip
_CHIPS = {
    # Of Ascella's outputs only the range is known.
    "ascella": {"modes": 12, "clock": 13.33, "hom": 87.5, "g2": 2.0, "t": 5.4, "t_out": [78, 110, *[101.2] * 10]},
    "belenos": {"modes": 24, "clock": 4.94, "hom": 88.5, "g2": 0.9, "t": 6.06, "t_out": BELENOS_OUTPUTS},
}
FORMS = [
    ("ascella", ()),
    ("ascella", ("architecture",)),
    ("ascella", ("commands",)),
    ("ascella", ("architecture", "commands", "Transmittance (%)", "Transmission per mode (%)")),
    ("belenos", ()),
    ("belenos", ("commands",)),
    ("belenos", ("commands", "architecture", "default_mitigations")),
    ("belenos", ("commands", "architecture", "Transmittance (%)", "Transmission per mode (%)")),
]
"""Each chip, with the fields that its record lacked."""


def record(chip, without=()):
    own = _CHIPS[chip]
    modes = own["modes"]
    comings = PlatformSpecs(architecture=pcvl.Experiment(modes))
    comings.commands = [CommandFactory.sample_count]
    comings.default_mitigations = [DetectorBalancing()] if chip == "belenos" else []
    specs = serialize_specs_backward_compatibility(comings) | {
        "available_commands": ["probs", "samples", "sample_count", "entropy"],
        "detector": "threshold",
        "pcvl_version": "1.3.0",
        "connected_input_modes": list(range(0, modes, 2)),
        "constraints": {
            "min_mode_count": 1,
            "max_mode_count": modes,
            "min_photon_count": 1,
            "max_photon_count": modes // 2,
            "max_sample_count": None,
            "support_multi_photon": False,
        },
    }
    perfs = {
        "Clock (MHz)": own["clock"],
        "HOM (%)": own["hom"],
        "g2 (%)": own["g2"],
        "Transmittance (%)": own["t"],
        "Dark counts (detection/s)": [21.4, 5.9] * (modes // 2),
        "Transmission per mode (%)": {"t_in": [6.53, 0.0] * (modes // 2), "t_out": own["t_out"]},
    }
    kept = {
        name: {k: v for k, v in part.items() if k not in without} for name, part in (("perfs", perfs), ("specs", specs))
    }
    return {"status": "running", "type": "qpu"} | kept


def publish(cloud, details):
    """Serve `details` on the first route, and 404 on the older one."""
    cloud.edit["details"] = lambda own: details if flask.request.path.endswith("/processor") else ({}, 404)
