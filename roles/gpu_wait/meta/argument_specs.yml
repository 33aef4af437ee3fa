---
# Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead.
argument_specs:
  main:
    short_description: Wait for jobs in Proxmox containers to end, and fail unless they have finished
    description:
      - The containers come from C(gpu_containers). The role C(gpuops.proxmox.gpu) describes the shared
        variables.
    options:
      gpu_wait_timeout:
        description: How long to wait for the job's end. The job keeps running afterwards. Unset, there
          is no limit. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
        type: str
        version_added: 1.2.0
      gpu_containers:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_jobs:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_only:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_operator:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_report_dir:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_fleet_mode:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_fleet_batch:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_fleet_max_failures:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_rollback_auto:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_hook_before_stop:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_hook_after_start:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_hook_on_failure:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_unrelated_variables:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_restart_deployment:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_devices:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_probe_timeout:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_lock_timeout:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_stacks:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_rollback_to:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_job_name:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
