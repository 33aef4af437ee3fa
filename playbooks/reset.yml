---
# Stops the GPU jobs, and proves that the GPUs are free.
- name: Reset
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: reset
