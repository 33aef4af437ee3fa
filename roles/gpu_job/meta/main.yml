---
galaxy_info:
  author: The gpuops.proxmox developers
  description: Start a GPU job in Proxmox containers and prove that it runs
  license: GPL-3.0-or-later
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
      versions: [all]
dependencies: []
