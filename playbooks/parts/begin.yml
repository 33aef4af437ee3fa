---
- name: Begin
  # Ansible exits 0 when there are no hosts, so that has to be an error here.
  hosts: >-
    {{ 'all' if query('inventory_hostnames', 'all') else undef(hint='The inventory has no hosts, so nothing was done.
    Give one with -i, or copy inventory/examples/hosts.yml to inventory/, edit it, and run from the top of the clone.') }}
  gather_facts: false
  tasks:
    - name: Check the variables
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu
        tasks_from: begin
