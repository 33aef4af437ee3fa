---
# Stops the GPU jobs, and proves that the GPUs are free.
- name: Refuse to pass with nothing done
  ansible.builtin.import_playbook: parts/require_hosts.yml
  vars:
    __gpu_playbook: reset

- name: Reset
  hosts: all
  serial: "{{ lookup('gpuops.proxmox.play', 'serial') }}"
  gather_facts: false
  strategy: linear
  vars:
    __gpu_playbook: reset
  tasks:
    - name: Run the role gpu_reset
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu_reset
        rolespec_validate: false # its first task checks more
      ignore_errors: "{{ gpu_fleet_mode | default('all') | trim == 'rolling' }}" # noqa: ignore-errors

- name: Fail the nodes that did not pass in their batch
  ansible.builtin.import_playbook: parts/fail_after_batches.yml
