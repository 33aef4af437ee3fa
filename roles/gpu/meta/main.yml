---
galaxy_info:
  author: The gpuops.proxmox developers
  description: Check the variables that all roles of this collection share
  license: GPL-3.0-or-later
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
      versions: [all]
dependencies: []
