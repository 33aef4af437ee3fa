---
- name: Start the job
  block:
    - name: Do the steps, until one fails
      any_errors_fatal: false # so that no other node is left half done
      timeout: 0 # each step has a deadline of its own
      block:
        - name: Check the variables, and resolve each container's job
          gpuops.proxmox.gpu_settings:
            playbook: job
          register: __gpu_settings # noqa: var-naming[no-role-prefix]
          no_log: true # a job's command may hold a secret

        - name: Run the smoke test on free GPUs
          gpuops.proxmox.pct_job:
            settings: "{{ __gpu_settings }}"
            state: tested
          register: __gpu_job_smoke_test

        - name: Start the job on free GPUs, and prove that it runs
          gpuops.proxmox.pct_job:
            settings: "{{ __gpu_settings }}"
            state: started
          register: __gpu_job_start

        - name: Run gpu_hook_after_start
          ansible.builtin.include_tasks: ../../gpu/tasks/hook.yml
          vars:
            __gpu_hook_name: after_start # noqa: var-naming[no-role-prefix]
          when: "'after_start' in __gpu_settings.hooks"
  always:
    - name: Report, and fail unless the node has passed
      ansible.builtin.import_tasks: ../../gpu/tasks/report.yml
