---
galaxy_info:
  author: The gpuops.proxmox developers
  description: Fail unless the GPUs of Proxmox containers are free
  license: GPL-3.0-or-later
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
      versions: [all]
dependencies: []
