---
- name: Check the variables
  ansible.builtin.import_tasks: begin.yml
  vars:
    __gpu_playbook: variables

- name: Report
  ansible.builtin.import_tasks: finish.yml
