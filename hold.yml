---
- name: Hold
  ansible.builtin.import_playbook: playbooks/hold.yml
