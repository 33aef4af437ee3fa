---
# Follows a job's log until the job ends, and passes only if it finished.
- name: Refuse to pass with nothing done
  ansible.builtin.import_playbook: parts/require_hosts.yml
  vars:
    __gpu_playbook: wait

- name: Wait
  hosts: all
  gather_facts: false
  strategy: linear
  vars:
    __gpu_playbook: wait
  tasks:
    - name: Run the role gpu_wait
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu_wait
        rolespec_validate: false # its first task checks more
