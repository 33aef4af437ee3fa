---
- name: Run the workflow variables
  ansible.builtin.import_tasks: run.yml
  vars:
    __gpu_playbook: variables
