---
- name: Logs
  ansible.builtin.import_playbook: playbooks/logs.yml
