---
galaxy_info:
  author: The gpuops.proxmox developers
  description: Stop the GPU jobs in Proxmox containers and prove that the GPUs are free
  license: GPL-3.0-or-later
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
      versions: [all]
dependencies: []
