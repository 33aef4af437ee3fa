---
# Copy to the top of the repository of your training code. Secrets go in a vault, such as group_vars/all.yml.
gpu-nodes:
  hosts:
    pve1.example:
      gpu_containers: [200]
  vars:
    ansible_user: root
    gpu_deploy_src: .
    # Shipped, each edit of these would make a new release, and a redeploy would restart the job for it.
    gpu_deploy_exclude: [/.github, /.gitlab-ci.yml]
    gpu_job_env: {HF_TOKEN: "{{ vault_hf_token }}"}
    gpu_jobs:
      train:
        gpu_deploy_shared: [checkpoints]
        gpu_job_command: python3 train.py
        gpu_job_resume_args: --resume
        gpu_devices: [0]
      serve:
        gpu_job_command: python3 server.py
        gpu_job_service: true
        gpu_devices: [1]
