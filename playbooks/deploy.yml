---
# Stages, checks and switches code. Stops nothing.
- name: Deploy
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: deploy
