---
# Ranks wait for each other, so all are started before any is waited for.
- name: Start the job on all nodes
  gpuops.proxmox.pct_job:
    containers: "{{ query('gpuops.proxmox.containers', 'launch') }}"
    only: "{{ __gpu_run.only or omit }}"
    operator: "{{ __gpu_run.operator }}"
  when: query('gpuops.proxmox.containers', 'launch') | length > 0
  register: __gpu_job_launched
  timeout: "{{ __gpu_run.deadline }}"
  ignore_unreachable: true
  failed_when: false # the report judges, and fails the play
