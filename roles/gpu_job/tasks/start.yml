---
- name: Start the job and prove that it runs
  gpuops.proxmox.pct_job:
    containers: "{{ query('gpuops.proxmox.containers', 'start') }}"
    only: "{{ __gpu_run.only or omit }}"
    operator: "{{ __gpu_run.operator }}"
    state: "{{ 'awaited' if __gpu_run.fleet.mode == 'together' else 'started' }}"
  when: query('gpuops.proxmox.containers', 'start') | length > 0
  register: __gpu_job_started
  timeout: "{{ __gpu_run.deadline }}"
  ignore_unreachable: true
  failed_when: false # the report judges, and fails the play
