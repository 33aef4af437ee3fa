---
galaxy_info:
  author: The gpuops.proxmox developers
  description: Give Proxmox containers NVIDIA cards and the node's driver, and prove that CUDA starts
  license: GPL-3.0-or-later
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
      versions: [all]
dependencies: []
