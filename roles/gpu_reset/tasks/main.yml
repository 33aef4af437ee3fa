---
- name: Reset the GPUs
  block:
    - name: Do the steps, until one fails
      any_errors_fatal: false # so that no other node is left half done
      timeout: 0 # each step has a deadline of its own
      block:
        - name: Check the variables, and resolve each container's job
          gpuops.proxmox.gpu_settings:
            playbook: reset
          register: __gpu_settings # noqa: var-naming[no-role-prefix]
          no_log: true # a job's command may hold a secret

        - name: Plan the reset, run gpu_hook_before_stop, and wait for nodes that go together
          ansible.builtin.include_tasks: before_stop.yml
          when: __gpu_settings.together or 'before_stop' in __gpu_settings.hooks

        - name: Stop the jobs through pct exec, and read nvidia-smi
          gpuops.proxmox.pct_gpu_reset:
            settings: "{{ __gpu_settings }}"
          register: __gpu_reset_stop

        - name: Assert that every GPU was read, and is free
          ansible.builtin.import_tasks: ../../gpu_verify/tasks/assert.yml
  always:
    - name: Report, and fail unless the node has passed
      ansible.builtin.import_tasks: ../../gpu/tasks/report.yml
