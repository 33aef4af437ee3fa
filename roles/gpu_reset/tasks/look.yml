---
- name: Plan the reset
  gpuops.proxmox.pct_gpu_reset:
    containers: "{{ query('gpuops.proxmox.containers', 'look') }}"
    only: "{{ __gpu_run.only or omit }}"
    operator: "{{ __gpu_run.operator }}"
  when: query('gpuops.proxmox.containers', 'look') | length > 0
  check_mode: true
  register: __gpu_reset_look
  timeout: "{{ __gpu_run.deadline }}"
  ignore_unreachable: true
  changed_when: false
  failed_when: false # the report judges, and fails the play
