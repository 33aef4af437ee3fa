---
- name: Run a hook
  any_errors_fatal: false
  ignore_errors: false
  ignore_unreachable: false
  block:
    - name: "{{ __gpu_task.title }}"
      gpuops.proxmox.gpu_step:
        step: "{{ __gpu_task.step }}"
      register: __gpu_hook

    - name: Run it where it is due
      when: __gpu_hook.hook is defined
      block:
        - name: Load the hook
          ansible.builtin.include_tasks:
            file: "{{ __gpu_hook.hook }}"
            apply:
              # Nothing depends on the last hook. After any other, a host that cannot be reached must end the node's run.
              ignore_unreachable: "{{ __gpu_task.step == 'on_failure' }}"
          vars:
            gpu_result: "{{ __gpu_hook.so_far }}"

        - name: Keep that the hook has passed
          gpuops.proxmox.gpu_step:
            step: "{{ __gpu_task.step }}"
            outcome: passed
  rescue:
    - name: Keep the failure
      ansible.builtin.import_tasks: failed.yml
