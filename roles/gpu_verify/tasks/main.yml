---
- name: Verify that the GPUs are free
  block:
    - name: Do the steps, until one fails
      any_errors_fatal: false # so that no other node is left half done
      timeout: 0 # each step has a deadline of its own
      block:
        - name: Check the variables, and resolve each container's job
          gpuops.proxmox.gpu_settings:
            playbook: verify
          register: __gpu_settings # noqa: var-naming[no-role-prefix]
          no_log: true # a job's command may hold a secret

        - name: Read nvidia-smi through pct exec
          gpuops.proxmox.pct_gpu_info:
            settings: "{{ __gpu_settings }}"
          register: __gpu_verify_reading

        - name: Assert that every GPU was read, and is free
          ansible.builtin.import_tasks: assert.yml
  always:
    - name: Report, and fail unless the node has passed
      ansible.builtin.import_tasks: ../../gpu/tasks/report.yml
