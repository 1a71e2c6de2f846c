"""Input past these limits is refused before any work is done on it. docs/limits.md lists them."""

SIDE = 512
"""The most pixels along one side of a model's input."""

REGISTERS = 4
"""The most photons: one for each spatial axis, and one for the channels if there are several."""

PIXELS = 2**20
"""The most values in one input, over all its axes and channels."""

DENSE_MODES = {2: 512, 3: 80, 4: 28}
"""The most modes of the dense stage, by the number of photons."""

DENSE_STATES = 4096
"""With three or four photons, the product of the registers' sizes at the dense stage. Work grows with its square."""

STAGES = 64
CLASSES = 10_000

GATES = 200_000
"""The most gates in all the conv stages, and the most angles of a dense stage that clicks choose."""

CIRCUIT_GATES = 20_000
"""The most gates in a user's circuit. Every four entries of a `Unitary` count as one."""

PHASE_LAYERS = 1024
"""The most layers of phases in a `QPhase`."""

PHASE_ENTRIES = 2**20
"""Those layers × modes², the parameters of the meshes between them."""

RECORDS = 400
"""The most meshes that a pool's clicks can choose among."""

RECORD_ENTRIES = 2**26
"""Detectors × (the other register's modes)² × outcomes, the size of the simulator's table for those meshes."""

MESH_ENTRIES = 2**28
"""Columns of gates × modes², the size of the simulator's largest table."""

WEIGHTS = 2**27
"""Outcomes × classes, the size of the readout."""

SETTINGS = 1_000_000
"""The most chip settings in one forward or backward pass."""

MESH_MODES = 256
"""Modes of a lab's rectangular mesh."""

SAMPLES = 10**12
SEED = 2**32 - 1

FILE_BYTES = 2**31
"""The size of a model or data file, on disk or once unpacked."""

CONFIG_BYTES = 2**16
"""The size of a hardware config or a stage list."""

TEMPERATURE = 30.0
"""The most that logits are divided by before their probabilities are shown. It leaves those nearly equal."""
