---
# Written by scripts/generate.py. Edit plugins/module_utils/_core/variables instead.
argument_specs:
  main:
    short_description: Deploy code to Proxmox containers and replace the running GPU job with it
    description:
      - The containers come from C(gpu_containers). The role C(gpuops.proxmox.gpu) describes the shared
        variables.
    options: {}
