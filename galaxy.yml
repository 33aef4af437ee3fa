---
namespace: gpuops
name: proxmox
version: 2.0.0
readme: README.md
authors:
  - The gpuops.proxmox developers
description: Stop, verify and redeploy NVIDIA GPU jobs in Proxmox containers
license:
  - GPL-3.0-or-later
tags: [linux, infrastructure, proxmox, lxc, gpu, nvidia]
dependencies:
  community.general: ">=10.7.3"
build_ignore:
  - "*.tar.gz"
  - .*
  - "*/__pycache__"
  - Makefile
  - __pycache__
  - ansible.cfg
  - attach.yml
  - collections
  - deploy.yml
  - doctor.yml
  - exec.yml
  - fetch.yml
  - hold.yml
  - inventory
  - lab
  - logs.yml
  - molecule
  - pyproject.toml
  - redeploy.yml
  - remove.yml
  - reports
  - requirements-dev.txt
  - reset.yml
  - restart.yml
  - results
  - rollback.yml
  - scripts
  - status.yml
  - tests/*.py
  - tests/inventory
  - tests/lab
  - tests/packaging
  - tests/real
  - tests/requirements
  - tests/released
  - tests/roles
  - tests/unit
  - venv
  - verify.yml
  - wait.yml
  - watch.yml
