---
# Lists a job's runs, and shows or saves their logs.
- name: Logs
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: logs
