---
- name: Say what is left on the GPUs, and run the hook
  any_errors_fatal: false
  block:
    - name: Assert on the reading of the step that has failed
      ansible.builtin.include_tasks: ../../gpu_verify/tasks/assert.yml
      when: query('gpuops.proxmox.readings', 'failed') != []
  always:
    - name: Run gpu_hook_on_failure
      ansible.builtin.include_tasks: hook.yml
      vars:
        __gpu_hook_name: on_failure
      when: "'on_failure' in __gpu_settings.hooks"
