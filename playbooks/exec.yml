---
# Runs one command as the job would. Stops nothing.
- name: Refuse to pass with nothing done
  ansible.builtin.import_playbook: parts/require_hosts.yml
  vars:
    __gpu_playbook: exec

- name: Exec
  hosts: all
  serial: "{{ lookup('gpuops.proxmox.play', 'serial') }}"
  gather_facts: false
  strategy: linear
  vars:
    __gpu_playbook: exec
  tasks:
    - name: Do the steps, until one fails
      timeout: 0 # each step has a deadline of its own
      ignore_errors: "{{ gpu_fleet_mode | default('all') | trim == 'rolling' }}" # noqa: ignore-errors
      block:
        - name: Check the variables, and resolve each container's job
          gpuops.proxmox.gpu_settings:
            playbook: exec
          register: __gpu_settings
          no_log: true # a job's command may hold a secret

        - name: Run the command as the job would
          gpuops.proxmox.pct_exec:
            settings: "{{ __gpu_settings }}"
          register: __gpu_exec
      always:
        - name: Report, and fail unless the node has passed
          ansible.builtin.import_tasks: ../roles/gpu/tasks/report.yml

- name: Fail the nodes that did not pass in their batch
  ansible.builtin.import_playbook: parts/fail_after_batches.yml
