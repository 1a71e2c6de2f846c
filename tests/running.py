"""The command line, run in this process."""

import json
import shlex

from typer.testing import CliRunner

from qcnn_photonic.cli import app

QUICK = "--steps 40 --restarts 1"


def invoke(line):
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


def run(line):
    """The one JSON object that a successful command prints."""
    result = invoke(f"{line} --json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refused(line):
    """The message of a command that fails cleanly."""
    result = invoke(f"{line} --json")
    assert result.exit_code == 1, result.output
    message = json.loads(result.stdout)["error"]
    assert message in result.stderr
    return message
