import dataclasses
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from qcnn_photonic import QCNNClassifier, QCNNError, QConv, QDense, QLoad, QMerge, QPool
from qcnn_photonic.network.compiler import compile_stages
from qcnn_photonic.network.stages import parse_stages, stage_config, stage_from_config

small = st.integers(2, 5)
front_stages = (
    st.builds(QConv, small, st.integers(1, 5), st.booleans()) | st.builds(QPool, small) | st.builds(QMerge, small)
)
meshes = st.sampled_from(["pyramid", "rectangle"]) | st.lists(st.integers(0, 6), min_size=1, max_size=5)
dense_stages = st.builds(QDense, st.integers(0, 3), meshes, st.booleans())
loads = st.lists(st.builds(QLoad, small), max_size=1)
stage_lists = st.builds(
    lambda load, front, dense: [*load, *front, dense], loads, st.lists(front_stages, max_size=4), dense_stages
)
shapes = st.tuples(*[st.sampled_from([1, 2, 3, 4, 6, 8, 12, 16])] * 2)


def test_stages_are_frozen_values():
    assert QCNNClassifier.QConv(2, 2) == QConv(2, 2) != QConv(2, 1)
    assert len({QDense(mesh=[0, 1]), QDense(mesh=(0, 1)), QPool(2)}) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        QPool(2).kernel_size = 3


def test_the_dense_gates_come_in_diagonals():
    program = compile_stages((4, 4), [QPool(2), QDense()], "ry")
    assert [gate.mode for gate in program.dense.gates] == [0, 1, 2, 0, 1, 0]


@pytest.mark.parametrize(
    ("shape", "stages", "message"),
    [
        ((8, 8), [], "Expected 1 to 64 stages"),
        ((8, 8), [QConv(2, 2)], "Stage 0 .* must end in its only QDense"),
        ((8, 8), [QDense(), QDense()], "Stage 0 .* must end in its only QDense"),
        ((8, 8), [QPool(2), QDense], "Stage 1 must be"),
        ((8, 8), [QPool(2), QConv(5, 1), QDense()], "Stage 1.* 4 and 4 modes: kernel_size can be 2 to 4"),
        ((8, 8), [QConv(2, 3), QDense()], "Stage 0.* stride can be 1 to 2"),
        ((8, 8), [QPool(2), QPool(3), QDense()], r"Stage 1.* 4 and 4 modes.*\[2, 4\] would.* to 12×12 .* to 6×6"),
        ((7, 10), None, "no kernel does.* to 8×10 .* to 6×10"),
        ((2, 2), [QDense(mesh=[3])], "gates can be 0 to 2"),
        ((1, 8, 8), None, "no channels"),
        ((8,), None, r"\(1, length\)"),
        ((8, 8), [QPool(2), QLoad(2), QDense()], "only be the first"),
        ((4, 4, 4), [QLoad(2), QDense()], "loads two photons"),
        ((2, 2), [QPool(2), QPool(2), QDense()], "needs a spatial register of 2 modes"),
        ((64, 64, 64), None, "can have 80 modes, not 96"),
        ((40, 40, 40), None, "product can be 4,096, not 8,000"),
        ((8.0, 8), None, "whole number"),
    ],
)
def test_a_bad_list_says_what_would_fit(shape, stages, message):
    with pytest.raises(ValueError, match=message):
        QCNNClassifier(shape, 2, stages)


@given(shapes, stage_lists)
def test_a_program_is_well_formed_or_its_advice_works(shape, stages):
    try:
        program = compile_stages(shape, stages, "ry")
    except QCNNError as error:
        message = str(error)
    else:
        used = [gate.angle for step in program.front for gates in getattr(step, "gates", ()) for gate in gates]
        assert {*used, *(gate.angle for gate in program.dense.gates)} == set(program.angle_names)
        assert len(set(program.angle_names)) == len(program.angle_names)
        for depth, step in enumerate(program.front):
            for register, size in enumerate(program.shape_after(depth)):
                if hasattr(step, "kept"):
                    assert sorted(step.kept[register] + step.measured[register]) == list(range(size))
                elif hasattr(step, "gates"):
                    assert all(0 <= gate.mode < size - 1 for gate in step.gates[register])
        return
    assert message.startswith("Stage")
    for advised in re.findall(r"to (\d+)×(\d+)", message):
        sides = [int(side) for side in advised]
        for stage in (stage for stage in stages if isinstance(stage, QPool | QMerge)):
            assert all(side % stage.kernel_size == 0 for side in sides if side > 1)
            sides = [side - side // stage.kernel_size for side in sides]


@given(stage_lists)
def test_both_written_forms_round_trip(stages):
    assert parse_stages(repr(stages)) == stages
    assert [stage_from_config(stage_config(stage)) for stage in stages] == stages


@pytest.mark.parametrize(
    "text",
    ["QConv(2,2),QPool(2),QDense()", " qconv(2, stride=2); QPOOL(2); qdense ", "QConv(2,2) -> QPool(2) -> QDense(),"],
)
def test_stages_as_people_type_them(text):
    assert parse_stages(text) == [QConv(2, 2), QPool(2), QDense()]


pieces = ["QConv", "QPool", "QDense", "(", ")", ",", "2", "-1", "1e9", "mesh=", "'x'", "[", "]", "**", "{", "}", " "]


@given(st.text(max_size=30) | st.lists(st.sampled_from(pieces), max_size=12).map("".join))
@example("(" * 5000)
@example("QDense(**{1: 2})")
@example("QDense] + [QDense")
def test_any_text_gives_stages_or_our_error(text):
    try:
        stages = parse_stages(text)
    except QCNNError:
        return
    assert all(isinstance(stage, QLoad | QConv | QPool | QMerge | QDense) for stage in stages)


def test_stage_text_is_never_run(tmp_path):
    with pytest.raises(QCNNError):
        parse_stages(f"QPool(open({str(tmp_path / 'ran')!r}, 'w').write('xx')), QDense()")
    assert not list(tmp_path.iterdir())
