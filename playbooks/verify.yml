---
# Fails unless the GPUs are free. Changes nothing.
- name: Refuse to pass with nothing done
  ansible.builtin.import_playbook: parts/require_hosts.yml
  vars:
    __gpu_playbook: verify

- name: Verify
  hosts: all
  gather_facts: false
  strategy: linear
  vars:
    __gpu_playbook: verify
  tasks:
    - name: Run the role gpu_verify
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu_verify
        rolespec_validate: false # its first task checks more
