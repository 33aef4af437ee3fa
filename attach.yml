---
- name: Attach
  ansible.builtin.import_playbook: playbooks/attach.yml
