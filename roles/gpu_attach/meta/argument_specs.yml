---
# Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead.
argument_specs:
  main:
    short_description: Give Proxmox containers NVIDIA cards and the node's driver, and prove that CUDA
      starts
    description:
      - The containers come from C(gpu_containers). The role C(gpuops.proxmox.gpu) describes the shared
        variables.
    options:
      gpu_attach_cards:
        description: 'The container''s cards: the node''s indexes, UUIDs or PCI addresses, or C(all).
          Unset, it keeps those it has.'
        type: raw
        version_added: 1.2.0
        default: []
      gpu_attach_restart:
        description: If the change needs a restart, reset the container and restart it. A stopped container
          is started.
        type: bool
        default: false
        version_added: 1.2.0
      gpu_attach_state:
        description: C(absent) takes back what C(attach.yml) added.
        type: str
        choices:
          - present
          - absent
        default: present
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
      gpu_verify_max_used_mib:
        description: See the role C(gpuops.proxmox.gpu_verify).
        type: raw
      gpu_verify_count:
        description: See the role C(gpuops.proxmox.gpu_verify).
        type: raw
      gpu_verify_settle:
        description: See the role C(gpuops.proxmox.gpu_verify).
        type: raw
      gpu_verify_holders_only:
        description: See the role C(gpuops.proxmox.gpu_verify).
        type: raw
      gpu_verify_cuda:
        description: See the role C(gpuops.proxmox.gpu_verify).
        type: raw
      gpu_hold_for:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_hold_reason:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_hold_override:
        description: See the role C(gpuops.proxmox.gpu).
        type: raw
      gpu_job_name:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_command:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_extra_args:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_resume_args:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_resume:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_service:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_venv:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_chdir:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_env:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_public_env:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_user:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_smoke:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_smoke_timeout:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_wait:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_start_timeout:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_gpus:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_ready:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_probe:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_settle:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_address:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
