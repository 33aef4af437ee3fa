---
- name: Resume the jobs
  ansible.builtin.import_tasks: ../../roles/gpu/tasks/resume.yml

- name: Assert that every GPU was read, and was free before the start
  ansible.builtin.import_tasks: ../../roles/gpu_verify/tasks/assert.yml
