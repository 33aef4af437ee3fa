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
    - name: Do the steps, until one fails
      timeout: 0 # each step has a deadline of its own
      block:
        - name: Check the variables, and resolve each container's job
          gpuops.proxmox.gpu_settings:
            playbook: wait
          register: __gpu_settings
          no_log: true # a job's command may hold a secret

        - name: Wait for the job to end
          gpuops.proxmox.pct_wait:
            settings: "{{ __gpu_settings }}"
          register: __gpu_wait
      always:
        - name: Report, and fail unless the node has passed
          ansible.builtin.import_tasks: ../roles/gpu/tasks/report.yml
