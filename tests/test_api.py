"""Every public name can be found, and explains itself. The public modules are those in docs/api.md."""

import importlib
import inspect
import pydoc
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MODULES = [
    importlib.import_module(name) for name in re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text(), re.M)
]
WITH_EXAMPLES = ["QCNNClassifier", "QCNNEstimator", "QCNNLayer", "VirtualChip", "export", "fit", "load", "preset"]


def public(module):
    defined = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    names = getattr(module, "__all__", [name for name in defined if not name.startswith("_")])
    if module.__name__.endswith("errors"):
        names = [name for name in names if inspect.isclass(getattr(module, name))]
    return {name: getattr(module, name) for name in names}


def is_ours(value):
    return getattr(value, "__module__", "").startswith("qcnn_photonic")


def members(cls):
    """The public methods and properties that the package gives `cls`."""
    names = {name for base in cls.__mro__ if is_ours(base) for name in vars(base) if not name.startswith("_")}
    found = {name: getattr(cls, name) for name in sorted(names)}
    return {name: v for name, v in found.items() if isinstance(v, property) or (inspect.isroutine(v) and is_ours(v))}


def explained(value, doc):
    """The arguments that have an entry under Args or Attributes, and the fields that have their own docstring."""
    sections = "".join(body for _, body in re.findall(r"^( *)(?:Args|Attributes):\n((?:\1 +\S.*\n?)+)", doc, re.M))
    entries = re.findall(r"^ +\**(\w+)(?: \(.*?\))?: \S", sections, re.M)
    return entries + re.findall(r'^    (\w+): .*\n    """', inspect.getsource(value), re.M)


def gaps(name, value):
    """What the docstring of a public class or function lacks."""
    doc = inspect.getdoc(value) if inspect.isfunction(value) else value.__doc__
    if not doc or doc.startswith(f"{name}("):  # A dataclass makes one up from its signature.
        return [f"{name} has no docstring"]
    if ">>>" in doc and "Examples:" not in doc:
        return [f"{name} needs its example under 'Examples:', or the reference shows it as a quotation"]
    if not inspect.isclass(value):
        arguments, inside = inspect.signature(value).parameters, {}
    else:
        arguments = {} if issubclass(value, Exception) else inspect.signature(value).parameters
        inside = members(value)
        doc += "\n" + (inspect.getdoc(value.__init__) or "")
    return [f"{name} does not explain {a}" for a in arguments if a not in explained(value, doc)] + [
        f"{name}.{member} has no docstring" for member, each in inside.items() if not inspect.getdoc(each)
    ]


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_public_names_show_in_dir_and_help(module):
    assert public(module)
    assert set(public(module)) <= set(dir(module))
    shown = pydoc.render_doc(module, renderer=pydoc.plaintext)
    assert [name for name in public(module) if not re.search(rf"^    (class )?{name}\b", shown, re.M)] == []


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_public_names_have_docstrings_with_their_arguments(module):
    assert [gap for name, value in public(module).items() if is_ours(value) for gap in gaps(name, value)] == []


def test_the_main_names_have_examples():
    everything = {name: value for module in MODULES for name, value in public(module).items()}
    assert [name for name in WITH_EXAMPLES if ">>>" not in everything[name].__doc__] == []


def test_the_manual_imports_only_what_the_reference_lists():
    listed = {f"{module.__name__}.{name}" for module in MODULES for name in public(module)}
    listed |= {module.__name__ for module in MODULES}
    text = "\n".join(
        page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/*/*.py")]
    )
    imports = re.findall(r"^from (qcnn_photonic\S*) import ([\w, ]+)", text, re.M)
    assert {f"{module}.{name.strip()}" for module, names in imports for name in names.split(",")} - listed == set()
