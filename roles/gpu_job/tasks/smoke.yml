---
- name: Run the smoke test
  gpuops.proxmox.pct_job:
    containers: "{{ query('gpuops.proxmox.containers', 'smoke') }}"
    only: "{{ __gpu_run.only or omit }}"
    operator: "{{ __gpu_run.operator }}"
    state: tested
  when: query('gpuops.proxmox.containers', 'smoke') | length > 0
  register: __gpu_job_tested
  timeout: "{{ __gpu_run.deadline }}"
  ignore_unreachable: true
  failed_when: false # the report judges, and fails the play
