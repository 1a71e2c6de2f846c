PYTHON ?= python3
RELEASE := a5d0a5d
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint docs notebooks circuits install-check oldest-check merlin-check upgrade-check

demo: $(READY)
	$(BIN)/qcnn-photonic train digits --out demo/digits.safetensors
	$(BIN)/qcnn-photonic export demo/digits.safetensors --data digits --out demo/circuit
	$(BIN)/qcnn-photonic train digits --preset ascella-phases --out demo/phases.safetensors
	$(BIN)/python docs/examples/rehearse.py demo/phases.safetensors digits

# Without bytecode, each interpreter that a test starts would compile the package again.
test: $(READY)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/mkdocs build -f .ci/mkdocs.yml

# `make notebooks STORE=--store` also stores their new outputs.
notebooks: $(READY)
	$(BIN)/python .ci/run_notebooks.py $(STORE) docs/*.ipynb

circuits: $(READY)
	$(BIN)/python circuits/regenerate.py

install-check: $(READY)
	PYTHON=$(BIN)/python bash .ci/check-install

oldest-check:
	PYTHON=$(PYTHON) bash .ci/check-oldest

merlin-check:
	PYTHON=$(PYTHON) bash .ci/check-merlin

# Runs the examples of the released manual, unchanged, against this code.
upgrade-check: $(READY)
	rm -rf build/released && mkdir -p build/released
	git archive $(RELEASE) README.md docs | tar -x -C build/released
	QCNN_DOCS=build/released $(BIN)/pytest -q tests/test_docs.py::test_examples_run

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
