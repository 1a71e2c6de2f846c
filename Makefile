PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint circuits install-check

demo: $(READY)
	$(BIN)/qcnn-photonic train digits --out demo/digits.safetensors
	$(BIN)/qcnn-photonic export demo/digits.safetensors --data digits --out demo/circuit
	$(BIN)/qcnn-photonic train bas --hardware ascella --out demo/bas.safetensors
	$(BIN)/python docs/examples/rehearse.py demo/bas.safetensors

test: $(READY)
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

circuits: $(READY)
	$(BIN)/python circuits/regenerate.py

install-check: $(READY)
	PYTHON=$(BIN)/python bash .ci/check-install

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
