---
- name: Watch
  ansible.builtin.import_playbook: playbooks/watch.yml
