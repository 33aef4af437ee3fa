---
# Runs one command as the job would. Stops nothing.
- name: Exec
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: exec
