---
- name: Doctor
  ansible.builtin.import_playbook: playbooks/doctor.yml
