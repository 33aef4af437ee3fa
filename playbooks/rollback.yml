---
# Stops the job and starts the previous deployment, or gpu_rollback_to.
- name: Begin
  ansible.builtin.import_playbook: parts/begin.yml
  vars:
    __gpu_playbook: rollback

- name: Replace the running job
  ansible.builtin.import_playbook: parts/sequence.yml

- name: Finish
  ansible.builtin.import_playbook: parts/finish.yml
