"""The library's messages name Python arguments, and under a command they name its flags."""

import ast
import json
import re
from pathlib import Path
from typing import Annotated

import pytest
import typer
from running import refused
from typer.testing import CliRunner

import qcnn_photonic
from qcnn_photonic import cli
from qcnn_photonic.cli.command import command
from qcnn_photonic.errors import InputError, argument

PACKAGE = Path(qcnn_photonic.__file__).parent


@pytest.mark.parametrize(
    ("named", "in_python", "in_a_command"),
    [
        (["job_seconds"], "`job_seconds`", "--job-seconds"),
        (["size", (8, 6)], "`size=(8, 6)`", "--size 8x6"),
        (["label", "the digit"], '`label="the digit"`', "--label 'the digit'"),
        (["wait", True], "`wait=True`", "--wait"),
        (["wait", False], "`wait=False`", "--no-wait"),
        (["preset", "belenos"], '`preset="belenos"`', "train --preset belenos"),
        (["source"], "`source`", "`source`"),
        (["channels", 1], "`channels=1`", "`channels=1`"),
    ],
)
def test_an_argument_is_named_as_its_reader_would_type_it(named, in_python, in_a_command):
    app = typer.Typer()

    @app.command()
    @command
    def fail(
        source: Annotated[str, typer.Argument()],
        job_seconds: int = 1,
        size: str = "",
        label: str = "",
        wait: bool = True,
    ):
        raise InputError(f"Pass {argument(*named)}.")

    failed = CliRunner().invoke(app, ["digits", "--json"])
    assert failed.stderr == f"Error: Pass {in_a_command}.\n"
    assert json.loads(failed.stdout)["error"] == f"Pass {in_a_command}."
    assert argument(*named) == in_python


def test_a_users_text_in_a_message_stays_as_it_is(tmp_path):
    assert "'`size=8`.npz'" in refused(f"train '`size=8`.npz' --out {tmp_path}/model")
    assert refused(f"train bas --steps 0 --out {tmp_path}/model").startswith("--steps must be")


def library_texts():
    """Each string outside the command line and the exported script, with its file. Docstrings are left out."""
    for path in PACKAGE.rglob("*.py"):
        if path.parent.name != "cli" and path.name != "predict.py":
            for node in ast.walk(tree := ast.parse(path.read_text())):
                if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                    node.value = ast.Constant(None)
                if isinstance(node, ast.JoinedStr):  # An f-string counts as one text.
                    node.values = [ast.Constant(ast.unparse(node))]
            constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
            yield from ((path.name, text) for text in constants if isinstance(text, str))


def test_no_text_of_the_library_spells_an_option_in_one_way_only():
    """Text that quotes a whole command may name flags, and what no command reaches may name arguments."""
    commands = typer.main.get_command(cli.app).commands.values()
    options = {p.name for each in commands for p in getattr(each, "params", []) if p.param_type_name == "option"}
    only_python = {"estimator.py": {"class_weight", "hardware", "stages"}, "fit.py": {"validation"}}
    found = [
        f"{file}: {text}"
        for file, text in library_texts()
        if re.search(r"(?<![\w-])--[a-z]", re.sub("`qcnn-photonic [^`]*`", "", text))
        or set(re.findall("`([a-z_]+)[`=]", text)) & options - only_python.get(file, set())
    ]
    assert found == []
