---
# Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead.
gpu_job_name: null
gpu_job_command: null
gpu_job_extra_args: null
gpu_job_resume_args: null
gpu_job_resume: null
gpu_job_service: null
gpu_job_venv: null
gpu_job_chdir: null
gpu_job_env: null
gpu_job_public_env: null
gpu_job_user: null
gpu_job_smoke: null
gpu_job_smoke_timeout: 120
gpu_job_wait: true
gpu_job_start_timeout: 300
gpu_job_gpus: null
gpu_job_ready: null
gpu_job_probe: null
gpu_job_settle: 10
gpu_job_address: null
