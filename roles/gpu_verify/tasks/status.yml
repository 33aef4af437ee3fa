---
- name: Read the GPUs and the jobs
  gpuops.proxmox.pct_gpu_info:
    containers: "{{ query('gpuops.proxmox.containers', 'status') }}"
    only: "{{ __gpu_run.only or omit }}"
    operator: "{{ __gpu_run.operator }}"
    jobs: true
  when: query('gpuops.proxmox.containers', 'status') | length > 0
  register: __gpu_verify_status
  timeout: "{{ __gpu_run.deadline }}"
  ignore_unreachable: true
  failed_when: false # the report judges, and fails the play
