---
galaxy_info:
  author: The gpuops.proxmox developers
  description: Deploy code to Proxmox containers and replace the running GPU job with it
  license: GPL-3.0-or-later
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
      versions: [all]
dependencies: []
