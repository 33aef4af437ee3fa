---
# Shows who holds which GPU, and which release runs. Changes nothing.
- name: Status
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: status
