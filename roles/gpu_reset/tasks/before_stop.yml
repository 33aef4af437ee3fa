---
- name: Plan the reset
  gpuops.proxmox.pct_gpu_reset:
    settings: "{{ __gpu_settings }}"
  register: __gpu_reset_plan
  check_mode: true

- name: Wait until every node has a plan that can pass
  gpuops.proxmox.gpu_decide:
    question: go_on
    before: the hook
  register: __gpu_reset_planned
  when: __gpu_settings.together

- name: Run gpu_hook_before_stop
  ansible.builtin.include_tasks: ../../gpu/tasks/hook.yml
  vars:
    __gpu_hook_name: before_stop # noqa: var-naming[no-role-prefix]
  when: "'before_stop' in __gpu_settings.hooks"

- name: Wait until the hook has passed on every node
  gpuops.proxmox.gpu_decide:
    question: go_on
    before: the stop
  register: __gpu_reset_ready
  when: __gpu_settings.together
