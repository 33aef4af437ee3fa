# docs/development.md describes the targets. Paths stay relative, so that the folder's name may hold spaces.

ifeq ($(origin PYTHON),command line)
SETUP := @:
else
PYTHON := .venv/bin/python
SETUP := @scripts/setup
export PATH := $(CURDIR)/.venv/bin:$(PATH)
endif

ROOT := scripts/as-root
SUITE_NEEDS := venv git-lfs lab lab-extras
CORES ?= oldest newest
# The lab's tests spend a third of their time waiting.
WORKERS ?= $(shell expr $$(nproc) + 1)
PYTEST = -m pytest -n $(WORKERS) --dist worksteal

.NOTPARALLEL:
.PHONY: help setup demo lab-up lab-down bench soak soak-watch soak-replace soak-user lint test test-unit test-suite \
	test-molecule test-core test-matrix test-real test-rust test-gpu build clean

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "%-14s %s\n", $$1, $$2 }'

setup: ## Install all that `make test` needs
	$(SETUP) $(SUITE_NEEDS) galaxy

demo: ## Reset a stuck eight-GPU run in the lab
	$(SETUP) venv lab
	@$(ROOT) "$(PYTHON)" -m lab.demo

lab-up: ## Start that lab and leave it running
	$(SETUP) venv lab
	@$(ROOT) "$(PYTHON)" -m lab up
	@printf '\nRun these as root, after `. .venv/bin/activate`.\n'

lab-down: ## Remove it
	$(SETUP) venv
	@$(ROOT) "$(PYTHON)" -m lab down

bench: ## Time the playbooks in the lab
	$(SETUP) venv lab
	$(ROOT) "$(PYTHON)" -m lab.bench $(ARGS)

soak: ## Reset over and over in the lab
	$(SETUP) venv lab lab-extras
	$(ROOT) "$(PYTHON)" -m lab.soak.reset $(ARGS)

soak-watch: ## Watch healthy and failing jobs over and over in the lab
	$(SETUP) venv lab
	$(ROOT) "$(PYTHON)" -m lab.soak.watch $(ARGS)

soak-replace: ## Cut off redeploys, restarts and rollbacks over and over in the lab
	$(SETUP) venv lab
	$(ROOT) "$(PYTHON)" -m lab.soak.replace $(ARGS)

soak-user: ## Type playbooks in random order in the lab, with default settings
	$(SETUP) venv lab
	$(ROOT) "$(PYTHON)" -m lab.soak.user $(ARGS)

test: setup lint test-molecule test-suite ## Every check that needs only apt and PyPI

# The playbooks refuse an empty inventory, even in a syntax check, which connects to nothing.
lint: ## ruff, mypy, shellcheck, ansible-lint, and that the generated files are current
	$(SETUP) venv
	"$(PYTHON)" -m ruff check .
	"$(PYTHON)" -m ruff format --check .
	"$(PYTHON)" -m mypy
	"$(PYTHON)" scripts/generate.py --check
	shellcheck .ci/run scripts/as-root scripts/setup lab/standins/bin/*
	ANSIBLE_HOME=.cache/ansible ANSIBLE_CONFIG=ansible.cfg ANSIBLE_INVENTORY=inventory/examples/hosts.yml \
		"$(PYTHON)" -m ansiblelint

test-unit: ## The unit tests alone, without root
	$(SETUP) venv git-lfs
	"$(PYTHON)" -m pytest tests/unit $(PYTEST_ARGS)

test-suite: ## The tests in tests/, but for the few that need more tools
	$(SETUP) $(SUITE_NEEDS) galaxy
	$(ROOT) "$(PYTHON)" $(PYTEST) $(or $(TESTS),tests) -m 'not more_tools and not real' $(PYTEST_ARGS)

test-molecule: ## The Molecule scenario
	$(SETUP) venv lab
	$(ROOT) "$(PYTHON)" -m tests.molecule_lab

test-core: ## The part of the matrix that CI runs: the tests marked `core` or `more_tools`
	@$(MAKE) --no-print-directory test-matrix PYTEST_ARGS="-m 'core or more_tools' $(PYTEST_ARGS)"

test-matrix: ## The whole suite on the oldest and the newest ansible-core
	@scripts/setup $(SUITE_NEEDS) actionlint node-pythons $(CORES)
	status=0; for core in $(CORES); do \
		$(ROOT) .cache/venvs/$$core/bin/python $(PYTEST) $(or $(TESTS),tests) -m 'not galaxy and not real' $(PYTEST_ARGS) || status=1; \
	done; exit $$status

test-real: ## Real PyTorch, Lightning, Transformers, Open MPI and more in the lab, on the CPU
	$(SETUP) venv lab real
	$(ROOT) "$(PYTHON)" -m pytest $(or $(TESTS),tests/real) -m real $(PYTEST_ARGS)

test-rust: ## The lab's tests with the Rust coreutils in the containers
	$(SETUP) venv lab lab-extras lab-rust
	$(ROOT) env LAB_COREUTILS=rust "$(PYTHON)" $(PYTEST) $(or $(TESTS),tests/lab) -m 'not more_tools and not real' $(PYTEST_ARGS)

test-gpu: ## The cases that need a real NVIDIA GPU and PyTorch
	$(SETUP) venv lab
	$(ROOT) "$(PYTHON)" -m pytest tests/lab -m gpu --real-gpu $(PYTEST_ARGS)

build: ## The collection's tarball
	$(SETUP) venv
	"$(PYTHON)" -m ansible galaxy collection build --force

clean: ## Remove the environments, the lab's tools and the caches
	if [ -e .lab/up.json ]; then $(MAKE) --no-print-directory lab-down; fi
	if [ -e .lab ]; then $(ROOT) rm -rf .lab; fi
	rm -rf .ansible .cache .hypothesis .mypy_cache .pytest_cache .ruff_cache .venv
