---
- name: Converge
  hosts: gpu-nodes
  gather_facts: false
  roles:
    - role: gpuops.proxmox.gpu_reset
    # A dry run stops nothing, so the GPUs are still busy after it.
    - role: gpuops.proxmox.gpu_verify
      when: not ansible_check_mode
