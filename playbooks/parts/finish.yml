---
# A play of its own, so that it comes after the last batch.
- name: Finish
  hosts: all
  gather_facts: false
  tasks:
    - name: Report and fail
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu
        tasks_from: finish
