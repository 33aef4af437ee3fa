---
# Copies a job's results to the controller.
- name: Refuse to pass with nothing done
  ansible.builtin.import_playbook: parts/require_hosts.yml
  vars:
    __gpu_playbook: fetch

- name: Fetch
  hosts: all
  gather_facts: false
  strategy: linear
  vars:
    __gpu_playbook: fetch
  tasks:
    - name: Run the role gpu_fetch
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu_fetch
        rolespec_validate: false # its first task checks more
