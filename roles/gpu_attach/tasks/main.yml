---
- name: Run the workflow attach
  ansible.builtin.import_role:
    name: gpuops.proxmox.gpu
    tasks_from: run
  vars:
    __gpu_playbook: attach
