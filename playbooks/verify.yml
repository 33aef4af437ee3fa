---
# Fails unless the GPUs are free. Changes nothing.
- name: Verify
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: verify
