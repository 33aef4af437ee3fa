---
# Gives containers cards and the node's driver libraries, and proves CUDA.
- name: Attach
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: attach
