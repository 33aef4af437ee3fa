---
- name: Keep the failure for the report
  gpuops.proxmox.gpu_step:
    step: "{{ __gpu_task.step }}"
    outcome: failed
