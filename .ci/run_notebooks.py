"""run_notebooks.py [--store] NOTEBOOK...: runs each in an empty folder, and with --store keeps its new outputs."""

import sys
import tempfile

import nbclient
import nbformat

for path in (each for each in sys.argv[1:] if each != "--store"):
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        nbclient.execute(notebook, cwd=folder, record_timing=False, coalesce_streams=True)
    if "--store" in sys.argv:
        nbformat.write(notebook, path)
    print(f"Ran {path}")
