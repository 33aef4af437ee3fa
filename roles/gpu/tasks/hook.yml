---
- name: Run a hook
  any_errors_fatal: false
  block:
    - name: "{{ __gpu_task.title }}"
      gpuops.proxmox.gpu_step:
        step: "{{ __gpu_task.step }}"
      register: __gpu_hook

    - name: Run it where it is due
      when: __gpu_hook.hook is defined
      block:
        - name: Give the hook the result so far
          gpuops.proxmox.gpu_result:
            before: "{{ __gpu_task.step }}"
          register: gpu_result

        - name: Load the hook
          ansible.builtin.include_tasks: "{{ __gpu_hook.hook }}"

        - name: Keep that the hook has passed
          gpuops.proxmox.gpu_step:
            step: "{{ __gpu_task.step }}"
            outcome: passed
  rescue:
    - name: Keep the failure
      ansible.builtin.import_tasks: failed.yml
