---
# Keeps other runs from stopping a job, or lifts that hold.
- name: Hold
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: hold
