---
# Takes an edit to a running job. Changes nothing if that job already runs.
- name: Begin
  ansible.builtin.import_playbook: parts/begin.yml
  vars:
    __gpu_playbook: redeploy

- name: Replace the running job
  ansible.builtin.import_playbook: parts/sequence.yml

- name: Finish
  ansible.builtin.import_playbook: parts/finish.yml
