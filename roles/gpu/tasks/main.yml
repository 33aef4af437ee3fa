---
- name: Check the variables
  block:
    - name: Check the variables, and resolve each container's job
      gpuops.proxmox.gpu_settings:
        playbook: variables
      register: __gpu_settings
      no_log: true # a job's command may hold a secret
  always:
    - name: Report, and fail unless the node has passed
      ansible.builtin.import_tasks: report.yml
