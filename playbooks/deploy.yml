---
# Stages, checks and switches code. Stops nothing.
- name: Refuse to pass with nothing done
  ansible.builtin.import_playbook: parts/require_hosts.yml
  vars:
    __gpu_playbook: deploy

- name: Deploy
  hosts: all
  serial: "{{ lookup('gpuops.proxmox.play', 'serial') }}"
  gather_facts: false
  strategy: linear
  vars:
    __gpu_playbook: deploy
  tasks:
    - name: Run the role gpu_deploy
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu_deploy
        rolespec_validate: false # its first task checks more
      ignore_errors: "{{ gpu_fleet_mode | default('all') | trim == 'rolling' }}" # noqa: ignore-errors

- name: Fail the nodes that did not pass in their batch
  ansible.builtin.import_playbook: parts/fail_after_batches.yml
