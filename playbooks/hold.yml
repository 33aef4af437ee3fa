---
# Keeps other runs from stopping a job, or lifts that hold.
- name: Refuse to pass with nothing done
  ansible.builtin.import_playbook: parts/require_hosts.yml
  vars:
    __gpu_playbook: hold

- name: Hold
  hosts: all
  gather_facts: false
  strategy: linear
  vars:
    __gpu_playbook: hold
  tasks:
    - name: Do the steps, until one fails
      timeout: 0 # each step has a deadline of its own
      block:
        - name: Check the variables, and resolve each container's job
          gpuops.proxmox.gpu_settings:
            playbook: hold
          register: __gpu_settings
          no_log: true # a job's command may hold a secret

        - name: Place or lift the hold
          gpuops.proxmox.pct_hold:
            settings: "{{ __gpu_settings }}"
          register: __gpu_hold
      always:
        - name: Report, and fail unless the node has passed
          ansible.builtin.import_tasks: ../roles/gpu/tasks/report.yml
