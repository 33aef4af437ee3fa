---
- name: Run a hook
  any_errors_fatal: false
  block:
    - name: See whether the hook is due
      gpuops.proxmox.gpu_hook:
        name: "{{ __gpu_hook_name }}"
        moment: begin
      register: __gpu_hook

    - name: Run the hook's tasks
      ansible.builtin.include_tasks:
        file: "{{ __gpu_settings.hooks[__gpu_hook_name] }}"
        apply:
          ignore_errors: false # a drain that has failed must keep the stop from happening
          # Nothing depends on the last hook. After any other, a host that cannot be reached must end the node's part.
          ignore_unreachable: "{{ __gpu_hook_name == 'on_failure' }}"
      vars:
        gpu_result: "{{ __gpu_hook.so_far }}"
        __gpu_inside_hook: true
      when: __gpu_hook.open is string

    - name: Record that the hook has passed
      gpuops.proxmox.gpu_hook:
        name: "{{ __gpu_hook_name }}"
        moment: passed
      register: __gpu_hook
  rescue:
    - name: Fail with the hook's error
      gpuops.proxmox.gpu_hook:
        name: "{{ __gpu_hook_name }}"
        moment: failed
      register: __gpu_hook

    # The failed task may have turned a `when` on the role false. Ansible evaluates a loop before any `when`.
    - name: Fail even if the task above was skipped
      ansible.builtin.debug:
      loop: "{{ query('gpuops.proxmox.play', 'failed_hook') if __gpu_hook is skipped else [] }}"
