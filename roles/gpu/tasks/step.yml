---
# A failure is rescued so that the node stays in the run, for the other nodes' decisions and for the report.
# What the play says about errors applies to the run's last task, which fails the node.
- name: Run a step
  any_errors_fatal: false
  ignore_errors: false
  block:
    - name: "{{ __gpu_task.title }}"
      gpuops.proxmox.gpu_step:
        step: "{{ __gpu_task.step }}"
      timeout: 0 # the step has a deadline of its own
  rescue:
    - name: Keep the failure
      ansible.builtin.import_tasks: failed.yml
