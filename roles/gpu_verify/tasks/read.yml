---
- name: Read the GPUs
  gpuops.proxmox.pct_gpu_info:
    containers: "{{ query('gpuops.proxmox.containers', 'verify') }}"
    only: "{{ __gpu_run.only or omit }}"
    operator: "{{ __gpu_run.operator }}"
  when: query('gpuops.proxmox.containers', 'verify') | length > 0
  register: __gpu_verify_reading
  timeout: "{{ __gpu_run.deadline }}"
  ignore_unreachable: true
  failed_when: false # the report judges, and fails the play
