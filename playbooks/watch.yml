---
# Fails unless the job is making progress, and may resume it. One pass, for a scheduler.
- name: Watch
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: watch
