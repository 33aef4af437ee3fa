---
- name: Verify
  ansible.builtin.import_playbook: playbooks/verify.yml
