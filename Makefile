# Each target sets up what it needs: uv in .uv, then Python 3.14 and the pinned packages in .venv.
BIN := .venv/bin
UV := .uv/bin/uv

# The checks share compiled code with each other and with later runs. tests/conftest.py uses it too.
export JAX_COMPILATION_CACHE_DIR := $(CURDIR)/.pytest_cache/d/compiled
export JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS := 0.1

.PHONY: demo test slow lint docs notebooks lab wheel lock install

demo: install
	$(BIN)/bayesstack demo

test: install
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

# The tests that `make test` leaves out, to stay quick.
slow: install
	$(BIN)/pytest -q -n 2 -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Builds the manual into site/, and runs every example in it, the README and the docstrings.
docs: install
	$(BIN)/mkdocs build --strict --quiet
	$(BIN)/pytest -q -n 2 checks/test_examples.py bayesstack

# Runs each notebook, and leaves it with its outputs as notebooks/*.ipynb.
notebooks: install
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupytext --to ipynb --execute notebooks/*.py

# Opens the notebooks in JupyterLab.
lab: install
	$(UV) pip install -q --python .venv jupyterlab ipywidgets
	$(BIN)/jupytext --to ipynb --update notebooks/*.py
	$(BIN)/jupyter lab notebooks

# Installs the wheel, and the git checkout, without the extras, and runs the demo from each.
# Then tests the newest dependencies, which scikit-survival may hold back in .venv.
wheel: install
	UV="$(CURDIR)/$(UV)" $(BIN)/pytest -q checks/test_install.py

lock: $(UV)
	$(UV) pip compile -q --universal --no-header --no-annotate --extra dev pyproject.toml -o requirements.lock

install: .venv/.installed

.venv/.installed: requirements.lock pyproject.toml | $(UV)
	$(UV) venv -q --allow-existing .venv
	$(UV) pip install -q --python .venv --compile-bytecode -r requirements.lock -e .
	touch $@

# From the root folder, pyenv cannot follow .python-version to a Python that is not installed.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install -q uv
