---
- name: Keep the failure for the report
  ansible.builtin.set_fact:
    __gpu_crash:
      token: "{{ __gpu_run.token }}"
      task: "{{ ansible_failed_task.name | default('a task') }}"
      result:
        msg: "{{ ansible_failed_result.msg | default('') }}"
        timedout: "{{ ansible_failed_result.timedout is defined }}"
  tags: always
