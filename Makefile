# Each target sets up what it needs: system packages, a virtual environment and the extension.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
C_FILES = $(shell find csrc pyext tests -name '*.[ch]' -o -name '*.cc')

.PHONY: build test demo bench lint format clean

build: $(VENV)/has-build
	@tools/provision.sh build
	@KERNPKG_DEVELOP=1 $(BIN)/python setup.py --quiet build_ext --inplace

test: build $(VENV)/has-test
	LLC="$$(cat build/llvm-tools)/llc" $(BIN)/python -m pytest $(ARGS)

demo: build $(VENV)/has-examples
	$(BIN)/python -m kernpkg.examples.wave $(ARGS)

# pip compiled the rivals to bytecode; with PYTHONDONTWRITEBYTECODE set, nothing would compile us.
bench: build $(VENV)/has-bench
	@$(BIN)/python -m compileall -q python
	$(BIN)/python tests/benchmarks/run.py $(ARGS)

lint: build $(VENV)/has-lint
	@tools/provision.sh lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@echo clang-format; clang-format --dry-run --Werror $(C_FILES)
	find csrc pyext -name '*.c' | xargs -n 4 -P "$$(nproc)" clang-tidy --quiet -p build

format: $(VENV)/has-lint
	@tools/provision.sh lint
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format
	@echo clang-format; clang-format -i $(C_FILES)

clean:
	rm -rf build dist out python/*.egg-info python/kernpkg/*.so

# The .pth file lets the environment import the package from this tree.
$(BIN)/python:
	@PYTHON=$(PYTHON) tools/provision.sh venv
	$(PYTHON) -m venv $(VENV)
	@echo "$(CURDIR)/python" > "$$($@ -c 'import site; print(site.getsitepackages()[0])')/kernpkg.pth"

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python tools/requirements.py $* > $@.txt
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r $@.txt
	@mv $@.txt $@
