---
# Says all that would keep a job from using the GPUs, and how to mend it. Changes nothing.
- name: Refuse to pass with nothing done
  ansible.builtin.import_playbook: parts/require_hosts.yml
  vars:
    __gpu_playbook: doctor

- name: Doctor
  hosts: all
  gather_facts: false
  strategy: linear
  vars:
    __gpu_playbook: doctor
  tasks:
    - name: Do the steps, until one fails
      timeout: 0 # each step has a deadline of its own
      block:
        - name: Check the variables, and resolve each container's job
          gpuops.proxmox.gpu_settings:
            playbook: doctor
          register: __gpu_settings
          no_log: true # a job's command may hold a secret

        - name: Look for what would keep a job from the GPUs
          gpuops.proxmox.pct_doctor_info:
            settings: "{{ __gpu_settings }}"
          register: __gpu_doctor
      always:
        - name: Report, and fail unless the node has passed
          ansible.builtin.import_tasks: ../roles/gpu/tasks/report.yml
