---
galaxy_info:
  author: The gpuops.proxmox developers
  description: Wait for jobs in Proxmox containers to end, and fail unless they have finished
  license: GPL-3.0-or-later
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
      versions: [all]
dependencies: []
