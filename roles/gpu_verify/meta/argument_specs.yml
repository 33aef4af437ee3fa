---
# Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead.
argument_specs:
  main:
    short_description: Fail unless the GPUs of Proxmox containers are free
    description:
      - The containers come from C(gpu_containers). The role C(gpuops.proxmox.gpu) describes the shared
        variables.
    options:
      gpu_verify_max_used_mib:
        description: MiB that a GPU may show while no job holds it. It never excuses a surviving job.
        type: int
        default: 0
      gpu_verify_count:
        description: The fewest GPUs that the container must see. By default, exactly those its config
          passes through, and at least one.
        type: int
      gpu_verify_settle:
        description: For how long the GPUs must stay free. In seconds, or as C(90s), C(15m), C(72h) or
          C(3d).
        type: str
        default: 0
      gpu_verify_holders_only:
        description: Where a GPU does not report its used memory (MIG, unified memory), judge by its holders
          alone.
        type: bool
        default: false
      gpu_verify_cuda:
        description: Whether the job's user must be able to start CUDA before an old run is stopped. Turn
          it off for a job that reaches the GPUs in some other way, such as through Docker's daemon.
        type: bool
        default: true
        version_added: 1.1.0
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
      gpu_reset_scope:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_match:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_protect:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_spare:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_signal:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_signal_to:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_grace:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_timeout:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_force:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_job_name:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
