---
# Written by scripts/generate.py. Edit plugins/module_utils/_core/variables instead.
gpu_job_name: train
gpu_job_command: null
gpu_job_extra_args: null
gpu_job_resume_args: null
gpu_job_service: false
gpu_job_venv: null
gpu_job_chdir: null
gpu_job_env: null
gpu_job_public_env: null
gpu_job_user: root
gpu_job_smoke: null
gpu_job_smoke_timeout: 120
gpu_job_wait: true
gpu_job_start_timeout: 300
gpu_job_gpus: 1
gpu_job_ready: null
gpu_job_probe: null
gpu_job_settle: 10
gpu_job_address: null
