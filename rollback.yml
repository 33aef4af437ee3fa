---
- name: Rollback
  ansible.builtin.import_playbook: playbooks/rollback.yml
