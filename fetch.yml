---
- name: Fetch
  ansible.builtin.import_playbook: playbooks/fetch.yml
