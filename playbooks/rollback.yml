---
# Stops the job and starts the previous deployment, or gpu_rollback_to.
- name: Rollback
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: rollback
