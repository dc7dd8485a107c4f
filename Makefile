# Everything is installed into $(VENV) and built in $(BUILD). The extension lands in python/tileweave.
#
#   make demo     run a GEMM and an attention kernel: on the GPU if there is one, else on the simulator
#   make test     run the C++ and Python tests; TARGET=cuda runs the kernels on the GPU
#   make lint     check formatting, lint, types and the layers of the Python package
#   make sanitize   run the C++ and simulator tests under ASan with UBSan, and under TSan
#   make format   reformat the sources
#   make check-blackwell   on a Blackwell card, check the results of kernels and then time the examples
#   make check-install PYTHONS="python3.10 python3.15"   install the last commit in every way, and use it; slow

PYTHON ?= python3
PYTHONS ?= $(PYTHON)
VENV ?= .venv
BUILD ?= build
CUDA ?= cu13
TARGET ?= sim
SANITIZERS ?= address,undefined thread
JOBS ?= $(shell nproc)

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

# Without a CUDA toolkit, C++ programs get NVRTC from its wheel.
NVRTC_FOLDER = $(dir $(shell find $(abspath $(VENV)) -name 'libnvrtc.so.*' -print -quit))
WITH_NVRTC = LD_LIBRARY_PATH=$${LD_LIBRARY_PATH:+$$LD_LIBRARY_PATH:}$(NVRTC_FOLDER)

CXX_FILES := $(shell find include src python/bindings tests/cpp examples/cpp -name '*.cpp' -o -name '*.h')
CONFIGURE := $(BIN)/cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
	-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DTILEWEAVE_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python $(CMAKE_FLAGS)

.PHONY: check-blackwell check-install build demo test sanitize lint format clean
.NOTPARALLEL:

build: $(VENV)/.test
	$(CONFIGURE)
	$(BIN)/cmake --build $(BUILD) -j $(JOBS) --target _core

demo: build
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(CONFIGURE) -DTILEWEAVE_TESTS=ON
	$(BIN)/cmake --build $(BUILD) -j $(JOBS)
	$(WITH_NVRTC) $(BIN)/ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure
	$(WITH_NVRTC) $(BIN)/python -m pytest -q -n $(JOBS) --maxprocesses 8 --target=$(TARGET) --build=$(BUILD)

sanitize: $(VENV)/.test
	for s in $(SANITIZERS); do tools/sanitize.sh $$s $(BUILD)/$${s%,*} $(JOBS) || exit 1; done

# mypy reads the extension's stub, and clang-tidy the build's list of commands.
lint: build $(VENV)/.lint
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(CONFIGURE) -DTILEWEAVE_TESTS=ON
	$(BIN)/python tools/tidy.py $(BUILD) $(JOBS)

format: $(VENV)/.lint
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(CXX_FILES)

check-blackwell: build
	$(BIN)/python -m pytest -q -n $(JOBS) --maxprocesses 8 --target=cuda $(addprefix tests/python/,blackwell kernels generated)
	$(BIN)/python benchmarks/kernels.py --json $(BUILD)/blackwell.json

check-install:
	$(PYTHON) tools/check_install.py $(PYTHONS) --extra $(CUDA) $(INSTALL_FLAGS)

clean:
	rm -rf $(BUILD) python/tileweave/_core.* python/tileweave/_templates

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet tomli 'cmake>=3.24' ninja
	$(BIN)/python -c 'import site, sys; open(site.getsitepackages()[0] + "/tileweave.pth", "w").write(sys.argv[1])' '$(CURDIR)/python'
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: pyproject.toml $(VENV)/.created
	$(BIN)/python tools/requirements.py $(CUDA) $* > $@.txt
	$(BIN)/python -m pip install --progress-bar off -r $@.txt
	touch $@
