---
# Follows a job's log until the job ends, and passes only if it finished.
- name: Wait
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: wait
