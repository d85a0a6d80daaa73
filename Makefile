# Each target sets up what it needs: system packages, a virtual environment and the extension.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
C_FILES = $(shell find csrc pyext tests -name '*.[ch]' -o -name '*.cc')

.PHONY: build test demo gallery bench bench-docs gpu-kit test-gpu bench-gpu stubs types docs lint format clean

build: $(VENV)/has-build
	@tools/provision.sh build
	@KERNPKG_DEVELOP=1 $(BIN)/python setup.py --quiet build_ext --inplace

test: build $(VENV)/has-test
	@tools/provision.sh test
	LLC="$$(cat build/llvm-tools)/llc" $(BIN)/python -m pytest -n auto $(ARGS)

.PHONY: programs

programs: build $(VENV)/has-test
	PYTHONPATH=tests $(BIN)/python -m programs $(or $(ARGS),0 1000)

.PHONY: sanitize sanitize-short fuzz test-newest-llvm test-tools

# Each of these builds a copy of the package apart from the ordinary one.
SUITE = $(BIN)/python -m tools.suite
FUZZ_SECONDS ?= 60
# What reaches the most C for its time.
SHORT_TESTS = threads fuzz objects kernels language graphs map utils geometry/test_bvh.py \
	gradients/test_tape.py gradients/test_tape_memory.py gradients/test_rules.py \
	cuda/test_launch.py cuda/test_streams.py

test-tools: $(VENV)/has-build $(VENV)/has-test
	@tools/provision.sh build
	@tools/provision.sh test
	@tools/provision.sh sanitize

sanitize: test-tools
	$(SUITE) --sanitized -n auto $(ARGS)

sanitize-short: test-tools
	$(SUITE) --sanitized -n auto --short $(addprefix tests/,$(SHORT_TESTS)) $(ARGS)

fuzz: test-tools
	$(SUITE) --sanitized --capture=no --fuzz-seconds=$(FUZZ_SECONDS) tests/fuzz $(ARGS)

test-newest-llvm: test-tools
	$(SUITE) --newest-llvm -n auto $(ARGS)

demo: build $(VENV)/has-examples
	$(BIN)/python -m kernpkg.examples.wave $(ARGS)

gallery: build $(VENV)/has-examples
	$(BIN)/python -m tools.gallery

# pip compiled the rivals to bytecode; with PYTHONDONTWRITEBYTECODE set, nothing would compile us.
bench: build $(VENV)/has-bench
	@$(BIN)/python -m compileall -q python
	$(BIN)/python tests/benchmarks/run.py $(ARGS)

bench-docs: $(VENV)/has-bench
	$(BIN)/python tests/benchmarks/publish.py

.PHONY: wheel test-packaging

wheel: | $(BIN)/python
	$(BIN)/python -m tools.wheel dist

test-packaging: wheel $(VENV)/has-test $(VENV)/has-packaging
	@tools/provision.sh build
	@tools/provision.sh test
	$(BIN)/python -m pytest -n auto --confcutdir tests/distribution tests/distribution $(ARGS)

# For a machine with a card and no network: make the kit here, and take it there with this tree.
KIT ?= dist/gpu-kit
KIT_PYTHON ?= 3.12

gpu-kit: $(VENV)/has-build $(VENV)/has-test
	@tools/provision.sh build
	$(BIN)/python -m tools.gpu_kit $(KIT) --python-version $(KIT_PYTHON) $(ARGS)

# These two use the kit if there is one, and else build this tree.
ifneq ($(wildcard $(KIT)/kernpkg-*.whl),)
GPU_PYTHON = PYTHONPATH=$(CURDIR)/build/gpu-site $(PYTHON)
GPU_NEEDS = build/gpu-site
else
GPU_PYTHON = $(BIN)/python
GPU_NEEDS = build $(VENV)/has-test
endif

test-gpu: $(GPU_NEEDS)
	$(GPU_PYTHON) -m pytest --gpu -n auto --maxprocesses 8 --ignore tests/examples $(ARGS)

bench-gpu: $(GPU_NEEDS)
	$(GPU_PYTHON) tests/benchmarks/gpu.py $(ARGS)

build/gpu-site: $(wildcard $(KIT)/*.whl)
	rm -rf $@
	$(PYTHON) -m pip install --quiet --no-index --no-deps --target $@ $^

stubs: build $(VENV)/has-lint
	$(BIN)/python -m tools.stubs

types: build $(VENV)/has-lint
	@tools/provision.sh pyright
	$(BIN)/python -m tools.stubs --check
	$(BIN)/mypy
	node build/pyright/index.js --warnings --pythonpath $(BIN)/python

docs: build $(VENV)/has-docs
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env docs build/manual
	@echo "The manual is in build/manual/index.html"

lint: types
	@tools/provision.sh lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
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
