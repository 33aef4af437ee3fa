---
- name: End the node's part
  block:
    - name: After a failure, assert on the GPUs that were read, and run gpu_hook_on_failure
      ansible.builtin.include_tasks: after_failure.yml
      when:
        - __gpu_inside_hook is not defined
        - "'on_failure' in __gpu_settings.hooks | default({}) or query('gpuops.proxmox.readings', 'failed') != []"
  always:
    - name: Report, and fail unless the node has passed
      gpuops.proxmox.gpu_report:
      register: gpu_result
