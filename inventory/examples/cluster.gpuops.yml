---
# Copy this file to inventory/ and keep the ending .gpuops.yml. docs/inventory.md shows how to make the token.
plugin: gpuops.proxmox.proxmox
url: https://pve1.example:8006
user: gpuops@pve
# The token's secret comes from PROXMOX_TOKEN_SECRET.
token_id: inventory
# A copy of a node's /etc/pve/pve-root-ca.pem, beside this file.
ca_path: pve-root-ca.pem

# Only containers with one of these tags can be reset.
tags: [gpuops]

compose:
  ansible_user: "'root'"
