---
# Ansible exits with 0 when there are no hosts, so that has to be an error here.
# This play also makes hostvars available to the `serial` of the next.
- name: Refuse to pass with nothing done
  hosts: "{{ lookup('gpuops.proxmox.play', 'hosts') }}"
  gather_facts: false
  tasks: []
