---
argument_specs:
  main:
    short_description: Stop the GPU jobs in Proxmox containers and prove that the GPUs are free
    version_added: 1.0.0
    description:
      - The containers come from C(gpu_containers). The role C(gpuops.proxmox.gpu) describes the shared variables.
    options:
      gpu_reset_scope:
        description: C(gpu) stops the jobs that hold GPU memory. C(python) adds every Python interpreter.
        type: str
        choices: [gpu, python]
        default: gpu
      gpu_reset_match:
        description: Regular expressions. A process whose command line matches one is stopped too, with its job.
        type: raw
        default: []
      gpu_reset_protect:
        description: >-
          Regular expressions. A process whose command line or title matches one is never signalled, nor are its
          workers.
        type: raw
        default: []
      gpu_reset_grace:
        description: Seconds between TERM and KILL. 0 sends KILL at once.
        type: float
        default: 30
      gpu_reset_timeout:
        description: Seconds to wait after the KILL for processes to go and memory to be released.
        type: float
        default: 120
      gpu_reset_force:
        description: Stop the job even if the GPUs cannot be read or are unhealthy. The verdict still needs a clean reading.
        type: bool
        default: false
