"""The library's messages name Python arguments, and the command line turns those into flags."""

import ast
import json
import re
from pathlib import Path
from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

import qcnn_photonic
from qcnn_photonic.cli.command import command, with_flags
from qcnn_photonic.cli.output import Report
from qcnn_photonic.errors import InputError

app = typer.Typer()


@app.command()
@command
def relay(
    source: Annotated[str, typer.Argument()],
    fail: bool = False,
    job_seconds: int = 1,
    size: str = "",
    classes: str = "",
    label: str = "",
    force: bool = False,
    wait: bool = True,
):
    if fail:
        raise InputError(source)
    return Report({}, [with_flags(source)])


@pytest.mark.parametrize(
    ("library", "shown"),
    [
        ("Raise `job_seconds`.", "Raise --job-seconds."),
        ("job_seconds must be a whole number.", "--job-seconds must be a whole number."),
        ("Pass `size=8` or `size=(8, 6)` or `size=(H, W)`.", "Pass --size 8 or --size 8x6 or --size HxW."),
        ('Pass `classes=["a", "b"]`.', "Pass --classes a,b."),
        ('Pass `label="digit"` or `label="the digit"`.', "Pass --label digit or --label 'the digit'."),
        ("Pass `force=True` and `wait=False`.", "Pass --force and --no-wait."),
        ('Try `preset="belenos"`.', "Try train --preset belenos."),
        ("Call `to_sympy`, with another `source`.", None),
        ("label is a folder.", None),
        ("channels must be 1.", None),
        ("Run `qcnn-photonic jobs list --journal size`.", None),
    ],
)
def test_errors_and_notes_name_the_commands_flags(library, shown):
    shown = shown or library
    failed = CliRunner().invoke(app, [library, "--fail", "--json"])
    assert failed.stderr == f"Error: {shown}\n"
    assert json.loads(failed.stdout)["error"] == shown
    assert CliRunner().invoke(app, [library]).stdout == f"{shown}\n"


def test_no_text_of_the_library_names_a_flag():
    """Text that quotes a whole command may, and so may the script in an export, which is a command itself."""
    package, found = Path(qcnn_photonic.__file__).parent, []
    for path in package.rglob("*.py"):
        if path.parent.name != "cli" and path.name != "predict.py":
            for statement in ast.walk(tree := ast.parse(path.read_text())):
                if isinstance(statement, ast.JoinedStr):  # An f-string counts as one text.
                    statement.values = [ast.Constant(ast.unparse(statement))]
            texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
            unquoted = (re.sub("`qcnn-photonic [^`]*`", "", text) for text in texts if isinstance(text, str))
            found += [f"{path.name}: {text}" for text in unquoted if re.search(r"(?<![\w-])--[a-z]", text)]
    assert found == []
