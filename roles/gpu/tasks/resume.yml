---
# Starts recorded runs again. A job that is no rank needs only the first task.
- name: Stop what is left of the run through pct exec, read nvidia-smi, and start the run again
  gpuops.proxmox.pct_job:
    settings: "{{ __gpu_settings }}"
    state: resumed
  register: __gpu_resume_stopped
  ignore_errors: true # the other jobs go on, and the report fails the node

- name: Launch the ranks
  gpuops.proxmox.pct_job:
    settings: "{{ __gpu_settings }}"
    state: resumed
    phases: [launch]
  register: __gpu_resume_launched
  ignore_errors: true # the other jobs go on, and the report fails the node

- name: Prove that the ranks run
  gpuops.proxmox.pct_job:
    settings: "{{ __gpu_settings }}"
    state: resumed
    phases: [prove]
  register: __gpu_resume_proved
  ignore_errors: true # the other jobs go on, and the report fails the node
