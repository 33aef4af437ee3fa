---
# Stops the job and starts the recorded deployment. Needs no checkout.
- name: Begin
  ansible.builtin.import_playbook: parts/begin.yml
  vars:
    __gpu_playbook: restart

- name: Replace the running job
  ansible.builtin.import_playbook: parts/sequence.yml

- name: Finish
  ansible.builtin.import_playbook: parts/finish.yml
