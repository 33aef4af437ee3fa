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
    - name: Do the steps, until one fails
      timeout: 0 # each step has a deadline of its own
      block:
        - name: Check the variables, and resolve each container's job
          gpuops.proxmox.gpu_settings:
            playbook: fetch
          register: __gpu_settings
          no_log: true # a job's command may hold a secret

        - name: Fetch the results
          gpuops.proxmox.pct_fetch:
            settings: "{{ __gpu_settings }}"
          register: __gpu_fetch
      always:
        - name: Report, and fail unless the node has passed
          ansible.builtin.import_tasks: ../roles/gpu/tasks/report.yml
