---
- name: Look at the other nodes
  gpuops.proxmox.gpu_fleet:
    before: "{{ __gpu_before }}"
  run_once: true # noqa: run-once[task]
  register: __gpu_fleet
  tags: always
