---
- name: Check the variables
  gpuops.proxmox.gpu_begin:
    playbook: "{{ __gpu_playbook }}"
  register: __gpu_run
  tags: always
