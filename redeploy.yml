---
- name: Redeploy
  ansible.builtin.import_playbook: playbooks/redeploy.yml
