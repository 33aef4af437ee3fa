---
- name: Switch the code, and start the job if that comes next
  gpuops.proxmox.pct_deploy:
    containers: "{{ query('gpuops.proxmox.containers', 'switch') }}"
    only: "{{ __gpu_run.only or omit }}"
    operator: "{{ __gpu_run.operator }}"
    state: "{{ 'started' if __gpu_fleet.start_with_switch | default(false) else 'switched' }}"
    snapshot: "{{ __gpu_deploy_staged.snapshot }}"
  when: query('gpuops.proxmox.containers', 'switch') | length > 0
  register: __gpu_deploy_switched
  timeout: "{{ __gpu_run.deadline }}"
  ignore_unreachable: true
  failed_when: false # the report judges, and fails the play
