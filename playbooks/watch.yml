---
# Fails unless the job is making progress, and may resume it. One pass, for a scheduler.
- name: Refuse to pass with nothing done
  ansible.builtin.import_playbook: parts/require_hosts.yml
  vars:
    __gpu_playbook: watch

- name: Watch
  hosts: all
  gather_facts: false
  strategy: linear
  vars:
    __gpu_playbook: watch
  tasks:
    - name: Do the steps, until one fails
      timeout: 0 # each step has a deadline of its own
      block:
        - name: Read the jobs, and judge those that could be read
          block:
            - name: Check the variables, and resolve each container's job
              gpuops.proxmox.gpu_settings:
                playbook: watch
              register: __gpu_settings
              no_log: true # a job's command may hold a secret

            - name: Read the jobs
              gpuops.proxmox.pct_watch:
                settings: "{{ __gpu_settings }}"
              register: __gpu_watch
          always:
            - name: Judge the jobs, and choose those that gpu_watch_restarts allows to resume
              gpuops.proxmox.gpu_decide:
                question: watched_jobs
              register: __gpu_watch_judged

            - name: Resume those jobs, and assert that their GPUs were free
              ansible.builtin.include_tasks: parts/resume.yml
              when: __gpu_watch_judged.resumes | length > 0
      always:
        - name: Report, and fail unless the node has passed
          ansible.builtin.import_tasks: ../roles/gpu/tasks/report.yml
