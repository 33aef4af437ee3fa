---
# Takes an edit to a running job. Changes nothing if that job already runs.
- name: Redeploy
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: redeploy
