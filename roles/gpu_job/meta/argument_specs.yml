---
# Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead.
argument_specs:
  main:
    short_description: Start a GPU job in Proxmox containers and prove that it runs
    description:
      - The containers come from C(gpu_containers). The role C(gpuops.proxmox.gpu) describes the shared
        variables.
    options:
      gpu_job_name:
        description: 'Chooses jobs: one name, several, or a glob such as C(lr-*). A name also names the
          job''s unit, records and log folder. Without C(gpu_jobs), the job is C(train) by default.'
        type: raw
      gpu_job_command:
        description: The job. A string is shell code, run by Bash with C(pipefail). A list is argv. Unset,
          the recorded command stays.
        type: raw
      gpu_job_extra_args:
        description: Arguments appended to the command, such as C(--lr 0.1). A restart, and a start that
          goes on, keep them. C([]) drops them.
        type: raw
      gpu_job_resume_args:
        description: Arguments that make the job go on from its checkpoint, such as C(--resume last).
          They are recorded with the deployment, and appended whenever a start goes on. C([]) makes one
          restart begin afresh.
        type: raw
        version_added: 1.1.0
      gpu_job_resume:
        description: C(true) makes a start go on from the last run, and C(false) makes it begin afresh.
          Unset, a start that could overwrite an earlier run's work is refused, unless it is a restart
          of a job with resume arguments. The watch always uses a job's resume arguments, unless C(-e)
          gives C(false).
        type: bool
        version_added: 2.0.0
      gpu_job_service:
        description: Whether systemd starts the job again after a crash and at boot. By default it does
          not. A reset still stops it for good.
        type: bool
        version_added: 1.1.0
      gpu_job_venv:
        description: A virtual environment in the container, whose C(bin) leads the PATH.
        type: str
      gpu_job_chdir:
        description: The working folder. By default the release, or else the folder of the first single
          file, or else the user's home.
        type: str
      gpu_job_env:
        description: Environment variables, as a mapping. They stay out of output, command lines and world-readable
          files.
        type: raw
      gpu_job_public_env:
        description: Environment variables that are no secrets. They are laid over C(gpu_job_env), and
          their values are not masked.
        type: raw
        version_added: 1.2.0
      gpu_job_user:
        description: The user in the container that check, smoke test and job run as. By default root.
        type: str
      gpu_job_smoke:
        description: A short command that may use the GPUs. It runs after the reset, and the GPUs must
          be free again after it.
        type: raw
      gpu_job_smoke_timeout:
        description: How long the smoke test may take. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
        type: str
        default: 120
      gpu_job_wait:
        description: Whether to prove that the job has started. If not, it is reported as unverified.
        type: bool
        default: true
      gpu_job_start_timeout:
        description: The time within which the job must hold GPU memory, be ready and answer its probe.
          In seconds, or as C(90s), C(15m), C(72h) or C(3d).
        type: str
        default: 300
      gpu_job_gpus:
        description: On how many GPUs the job must hold memory. By default 1. 0 suits a server that loads
          on its first request, and a job that needs no GPU.
        type: int
      gpu_job_ready:
        description: A regular expression that a line of the log must match before the job counts as started.
        type: str
      gpu_job_probe:
        description: A command, such as a request to a server, that must succeed before the job counts
          as started. It is run as the job is, again and again until the start timeout.
        type: raw
        version_added: 1.1.0
      gpu_job_settle:
        description: For how long the job must then stay up. In seconds, or as C(90s), C(15m), C(72h)
          or C(3d).
        type: str
        default: 10
      gpu_job_address:
        description: The container's address for the other ranks of a job that spans nodes. By default
          its own IPv4 address.
        type: str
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
      gpu_deploy_src:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_dest:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_files:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_shared:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_exclude:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_max_mib:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_build:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_build_timeout:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_check:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_check_timeout:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_timeout:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_keep:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
