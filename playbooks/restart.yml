---
# Stops the job and starts the recorded deployment. Needs no checkout.
- name: Restart
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: restart
