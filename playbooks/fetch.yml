---
# Copies a job's results to the controller.
- name: Fetch
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: fetch
