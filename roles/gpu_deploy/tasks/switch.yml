---
- name: Switch the code
  gpuops.proxmox.pct_deploy:
    containers: "{{ query('gpuops.proxmox.containers', 'switch') }}"
    only: "{{ __gpu_run.only or omit }}"
    operator: "{{ __gpu_run.operator }}"
    state: switched
    snapshot: "{{ __gpu_deploy_staged.snapshot }}"
  when: query('gpuops.proxmox.containers', 'switch') | length > 0
  register: __gpu_deploy_switched
  timeout: "{{ __gpu_run.deadline }}"
  ignore_unreachable: true
  failed_when: false # the report judges, and fails the play
