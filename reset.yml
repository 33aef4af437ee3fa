---
- name: Reset
  ansible.builtin.import_playbook: playbooks/reset.yml
