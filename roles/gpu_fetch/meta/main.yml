---
galaxy_info:
  author: The gpuops.proxmox developers
  description: Copy the results of jobs in Proxmox containers to the controller
  license: GPL-3.0-or-later
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
      versions: [all]
dependencies: []
