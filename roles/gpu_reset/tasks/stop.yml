---
- name: Stop the jobs and wait for their memory
  gpuops.proxmox.pct_gpu_reset:
    containers: "{{ query('gpuops.proxmox.containers', 'reset') }}"
    only: "{{ __gpu_run.only or omit }}"
    operator: "{{ __gpu_run.operator }}"
  when: query('gpuops.proxmox.containers', 'reset') | length > 0
  register: __gpu_reset_result
  timeout: "{{ __gpu_run.deadline }}"
  ignore_unreachable: true
  failed_when: false # the report judges, and fails the play
