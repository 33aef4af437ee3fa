---
# Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead.
argument_specs:
  main:
    short_description: Stop the GPU jobs in Proxmox containers and prove that the GPUs are free
    description:
      - The containers come from C(gpu_containers). The role C(gpuops.proxmox.gpu) describes the shared
        variables.
    options:
      gpu_reset_scope:
        description: Unset, a play for one job stops only that job, and a reset without a name is like
          C(gpu). C(gpu) stops all jobs that hold GPU memory. C(python) adds every Python interpreter.
          C(job) stops only the job C(gpu_job_name), and lets others keep the GPU. C(container) stops
          all holders in the container, and lets other containers keep the card.
        type: str
      gpu_reset_match:
        description: Regular expressions. A process whose command line matches one is stopped too, with
          its job.
        type: raw
        default: []
      gpu_reset_protect:
        description: Regular expressions. A process whose command line or title matches one is never signalled,
          nor are its workers.
        type: raw
        default: []
      gpu_reset_spare:
        description: Regular expressions, for a web UI or a queue that launches jobs. A process whose
          command line or title matches one stays, and so do its other children, while its GPU jobs go.
        type: raw
        version_added: 1.1.0
        default: []
      gpu_reset_signal:
        description: The signal on which the job saves and exits. A program that has no handler for it
          gets TERM.
        type: str
        choices:
          - TERM
          - INT
          - HUP
          - QUIT
          - USR1
          - USR2
        default: TERM
        version_added: 1.1.0
      gpu_reset_signal_to:
        description: Regular expressions, for a script or parent that must pass the signal on itself.
          A process of the job whose command line matches one gets the signal in place of all below it,
          and is never suspended. To name the workers that a program has forked, end the pattern with
          fork$.
        type: raw
        version_added: 1.2.0
        default: []
      gpu_reset_grace:
        description: The time between that signal and KILL. It begins again with each write of a save.
          0 sends KILL at once. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
        type: str
        default: 30
      gpu_reset_timeout:
        description: How long a save may go on after the grace, before the reset fails and leaves the
          job running. It also bounds the wait for a frozen container, for processes and memory after
          KILL, and for a smoke test's memory. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
        type: str
        default: 120
      gpu_reset_force:
        description: Stop the job even if the GPUs cannot be read or are unhealthy. The verdict still
          needs a clean reading.
        type: bool
        default: false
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
