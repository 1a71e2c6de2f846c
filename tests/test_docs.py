"""Runs each page's python and sh blocks in order, in one folder. A ```text block is not run."""

import re
from pathlib import Path

import pytest
from running import invoke

from qcnn_photonic.cloud.emulator import Emulator

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with Emulator("ascella", seed=0) as emulator:
        for language, code in blocks(page):
            code = code.replace("http://127.0.0.1:8765", emulator.url)
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
                continue
            for line in code.replace("\\\n", "").splitlines():
                program, _, arguments = line.partition("  #")[0].partition(" ")
                assert program == "qcnn-photonic"
                assert "--platform" not in arguments or emulator.url in arguments
                result = invoke(arguments)
                assert result.exit_code == 0, f"{line}\n{result.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
