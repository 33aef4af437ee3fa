---
- name: Stage and check the code
  gpuops.proxmox.pct_deploy:
    containers: "{{ query('gpuops.proxmox.containers', 'stage') }}"
    only: "{{ __gpu_run.only or omit }}"
    operator: "{{ __gpu_run.operator }}"
    state: "{{ 'present' if __gpu_run.playbook == 'deploy' and not __gpu_deploy_together else 'staged' }}"
    restart: "{{ __gpu_deploy_restart[__gpu_run.playbook] | default('always') }}"
  when: query('gpuops.proxmox.containers', 'stage') | length > 0
  register: __gpu_deploy_staged
  timeout: "{{ __gpu_run.deadline }}"
  ignore_unreachable: true
  failed_when: false # the report judges, and fails the play
  vars:
    __gpu_deploy_together: "{{ __gpu_run.fleet.mode == 'together' }}"
    __gpu_deploy_restart:
      deploy: never
      # Together, another node's change restarts this one too.
      redeploy: "{{ 'always' if __gpu_deploy_together else 'changed' }}"
