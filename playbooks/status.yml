---
# Shows who holds which GPU, and which release runs. Changes nothing.
- name: Refuse to pass with nothing done
  ansible.builtin.import_playbook: parts/require_hosts.yml
  vars:
    __gpu_playbook: status

- name: Status
  hosts: all
  gather_facts: false
  strategy: linear
  vars:
    __gpu_playbook: status
  tasks:
    - name: Do the steps, until one fails
      timeout: 0 # each step has a deadline of its own
      block:
        - name: Check the variables, and resolve each container's job
          gpuops.proxmox.gpu_settings:
            playbook: status
          register: __gpu_settings
          no_log: true # a job's command may hold a secret

        - name: Read the GPUs and the jobs
          gpuops.proxmox.pct_gpu_info:
            settings: "{{ __gpu_settings }}"
            jobs: true
          register: __gpu_status
      always:
        - name: Report, and fail unless the node has passed
          ansible.builtin.import_tasks: ../roles/gpu/tasks/report.yml
