PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Set this to install a particular build first, such as TORCH="torch --index-url https://download.pytorch.org/whl/cpu".
TORCH ?= torch==2.13.0
# Packages are installed uncompiled, so each module has to keep its bytecode once it is first imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint install-check

demo: $(VENV)/.product
	$(BIN)/zoo train recipe=examples/demo.yaml out=runs/demo overwrite=true

test: $(VENV)/.dev
	$(BIN)/pytest -n auto

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install-check:
	PYTHON="$(PYTHON)" TORCH="$(TORCH)" bash .ci/install-check

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile $(TORCH)
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.product
	$(BIN)/pip install --quiet --no-compile --editable ".[all,dev]"
	touch $@
