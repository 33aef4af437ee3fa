---
- name: Restart
  ansible.builtin.import_playbook: playbooks/restart.yml
