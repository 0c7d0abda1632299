# Each target installs what it needs into .venv, at the versions in uv.lock.
VENV ?= .venv
BIN := $(VENV)/bin
UV := .venv-uv/bin/uv

# Interpreters are looked up from /, since pyenv fails here if it lacks the .python-version.
FIND_PYTHON := $(UV) --directory / python find --system
PYTHON ?= $$($(FIND_PYTHON) $$(cat .python-version) 2>/dev/null || $(FIND_PYTHON) '>=3.14')
SYNC = UV_PROJECT_ENVIRONMENT="$(VENV)" $(UV) sync --frozen --inexact --python "$(PYTHON)"
# Without a bytecode cache, every command would spend seconds compiling torch.
SYNC += $(if $(PYTHONDONTWRITEBYTECODE),--compile-bytecode)

ifeq ($(wildcard $(BIN)/fairseq-train)$(shell command -v $(CXX)),)
$(error Building fairseq needs a C++ compiler, but $(CXX) is not on PATH: install it or set CXX)
endif

.PHONY: demo test lint format

# make demo DATA=DIRECTORY_PREFIX_OR_FILE [SRC=de TGT=en] runs on your own text.
demo: $(UV)
	@$(SYNC)
	@"$(BIN)/fairseq-cwr" demo $(if $(DATA),--data "$$DATA") $(if $(SRC),-s "$$SRC") $(if $(TGT),-t "$$TGT")

test: $(UV)
	@$(SYNC) --group test
	"$(BIN)/pytest" -n auto --maxprocesses 8 --dist loadfile

lint: $(UV)
	@$(SYNC) --all-groups
	$(UV) lock --check --python "$(BIN)/python"
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(BIN)/shellcheck" scripts/*.sh .ci/run

format: $(UV)
	@$(SYNC) --group lint
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .

$(UV):
	@cd / && python3 -m venv --clear "$(CURDIR)/.venv-uv"
	@.venv-uv/bin/python -m pip install --quiet "uv>=0.14.1"
