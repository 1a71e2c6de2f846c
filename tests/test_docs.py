"""Runs each page's python and sh blocks in order, in one folder. A ```text block is not run.

A page finds an emulated Ascella at http://127.0.0.1:8765, and an emulated Belenos at http://127.0.0.1:8766.
Set QCNN_DOCS to another checkout to run that release's pages against this code.
"""

import os
import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from running import invoke

from qcnn_photonic.cloud.emulator import Emulator

ROOT = Path(os.environ.get("QCNN_DOCS", Path(__file__).parent.parent)).resolve()
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EMULATORS = {"http://127.0.0.1:8765": "ascella", "http://127.0.0.1:8766": "belenos"}


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.M | re.S)


def run_commands(code, urls):
    for line in code.replace("\\\n", "").splitlines():
        program, _, arguments = line.partition("  #")[0].partition(" ")
        assert program == "qcnn-photonic"
        assert "--platform" not in arguments or any(url in arguments for url in urls)
        result = invoke(arguments)
        assert result.exit_code == 0, f"{line}\n{result.output}"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
@pytest.mark.pictures
def test_examples_run(page, tmp_path, monkeypatch, request):
    if "import Client" in page.read_text():
        request.getfixturevalue("forks")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with ExitStack() as stack:
        urls = {
            shown: stack.enter_context(Emulator(hardware, seed=0)).url
            for shown, hardware in EMULATORS.items()
            if shown in page.read_text()
        }
        for language, code in blocks(page):
            for shown, url in urls.items():
                code = code.replace(shown, url)
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
            else:
                run_commands(code, urls.values())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "glossary.md"], ids=lambda page: page.name)
def test_a_page_that_uses_the_fields_terms_links_to_the_glossary(page):
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())
    assert "glossary.md" in prose or not re.search(r"\b(registers|settings|shots|lowerings?|dumps)\b", prose)
