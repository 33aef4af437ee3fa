---
galaxy_info:
  author: The gpuops.proxmox developers
  description: Stage, check and switch code in Proxmox containers
  license: GPL-3.0-or-later
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
      versions: [all]
dependencies: []
