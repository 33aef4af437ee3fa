---
# The list comes from plugins/plugin_utils/_run/workflows.py, and is the same for all hosts, which keeps them in step.
- name: Load the steps
  ansible.builtin.include_tasks: "{{ __gpu_task.file }}"
  loop: >-
    {{ __gpu_run.tasks if 'tasks' in __gpu_run | default({}) else
    undef(hint='The run did not begin. To leave hosts out of a playbook, use -l. In your own play, use the roles.') }}
  loop_control:
    loop_var: __gpu_task
    label: "{{ __gpu_task.step }}"
