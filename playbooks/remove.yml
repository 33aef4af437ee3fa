---
# Removes a job that does not run.
- name: Refuse to pass with nothing done
  ansible.builtin.import_playbook: parts/require_hosts.yml
  vars:
    __gpu_playbook: remove

- name: Remove
  hosts: all
  serial: "{{ lookup('gpuops.proxmox.play', 'serial') }}"
  gather_facts: false
  strategy: linear
  vars:
    __gpu_playbook: remove
  tasks:
    - name: Do the steps, until one fails
      timeout: 0 # each step has a deadline of its own
      ignore_errors: "{{ gpu_fleet_mode | default('all') | trim == 'rolling' }}" # noqa: ignore-errors
      block:
        - name: Check the variables, and resolve each container's job
          gpuops.proxmox.gpu_settings:
            playbook: remove
          register: __gpu_settings
          no_log: true # a job's command may hold a secret

        - name: Remove the job's unit, records, logs and releases
          gpuops.proxmox.pct_remove:
            settings: "{{ __gpu_settings }}"
          register: __gpu_remove
      always:
        - name: Report, and fail unless the node has passed
          ansible.builtin.import_tasks: ../roles/gpu/tasks/report.yml

- name: Fail the nodes that did not pass in their batch
  ansible.builtin.import_playbook: parts/fail_after_batches.yml
