---
# Copy this file to inventory/ and put your own nodes in. docs/inventory.md has the details.
gpu-nodes:
  vars:
    ansible_user: root
  hosts:
    # A host is a Proxmox node, never a container.
    pve1.example:
      gpu_containers: [200]
    pve2.example:
      gpu_containers:
        # A container's name works as well as its VMID.
        - trainer
        # A mapping sets variables for one container.
        - vmid: 201
          gpu_devices: [0, 1]
          gpu_reset_protect: [serve.py]
