---
- name: Judge the readings
  any_errors_fatal: false
  ignore_errors: false
  block:
    - name: Assert
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu_verify
        tasks_from: assert
  rescue:
    - name: Keep the failure
      ansible.builtin.import_tasks: failed.yml
