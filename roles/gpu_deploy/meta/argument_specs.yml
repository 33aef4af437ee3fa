---
# Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead.
argument_specs:
  main:
    short_description: Stage, check and switch code in Proxmox containers
    description:
      - The containers come from C(gpu_containers). The role C(gpuops.proxmox.gpu) describes the shared
        variables.
    options:
      gpu_deploy_src:
        description: A folder on the controller. A relative path starts where C(ansible-playbook) was
          run.
        type: str
      gpu_deploy_dest:
        description: The folder in the container that gets C(releases/), C(shared/) and C(current). By
          default C(/opt/gpuops/<job>).
        type: str
      gpu_deploy_files:
        description: Single files, each with C(src), C(dest), and optionally C(mode) (in quotes) and C(owner)
          (C(user) or C(user:group)).
        type: raw
        default: []
      gpu_deploy_shared:
        description: Paths in the release that link to C(shared/), for checkpoints, data and logs. They
          are not shipped.
        type: raw
        default: []
      gpu_deploy_exclude:
        description: Paths to leave out, as lines of a C(.gitignore). Git reads them, so the controller
          needs git.
        type: raw
        default: []
      gpu_deploy_max_mib:
        description: The largest source, or single file, that is sent.
        type: int
        default: 200
      gpu_deploy_build:
        description: A command to run once in each new release, before the check and as the job's user,
          such as C(uv sync). It may create C(gpu_job_venv).
        type: raw
        version_added: 1.1.0
      gpu_deploy_build_timeout:
        description: How long the build may take. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
        type: str
        default: 1800
        version_added: 1.1.0
      gpu_deploy_check:
        description: A command to run in the staged code while the old run is still alive. A string is
          shell code, a list is argv.
        type: raw
      gpu_deploy_check_timeout:
        description: How long the check may take. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
        type: str
        default: 120
      gpu_deploy_timeout:
        description: How long pushing, checking or unpacking an archive may each take. In seconds, or
          as C(90s), C(15m), C(72h) or C(3d).
        type: str
        default: 600
      gpu_deploy_keep:
        description: How many releases to keep. The current and the previous one always stay. Of an older
          release, only the files that the job wrote stay.
        type: int
        default: 5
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
