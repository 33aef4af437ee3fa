---
- name: Wait
  ansible.builtin.import_playbook: playbooks/wait.yml
