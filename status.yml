---
- name: Status
  ansible.builtin.import_playbook: playbooks/status.yml
