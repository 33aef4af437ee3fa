---
# Removes a job that does not run.
- name: Remove
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: remove
