---
- name: Remove
  ansible.builtin.import_playbook: playbooks/remove.yml
