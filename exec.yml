---
- name: Exec
  ansible.builtin.import_playbook: playbooks/exec.yml
