---
- name: Deploy
  ansible.builtin.import_playbook: playbooks/deploy.yml
