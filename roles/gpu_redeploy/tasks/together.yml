---
- name: Replace all ranks, phase by phase
  block:
    - name: Wait until every node is ready
      gpuops.proxmox.gpu_decide:
        question: go_on
        before: the stop
      register: __gpu_redeploy_ready

    - name: Stop the old run through pct exec, and read nvidia-smi
      gpuops.proxmox.pct_job:
        settings: "{{ __gpu_settings }}"
        state: replaced
        phases: [stop, verify]
      register: __gpu_redeploy_stopped

    - name: Wait until the GPUs of every node are free
      gpuops.proxmox.gpu_decide:
        question: go_on
        before: the switch
      register: __gpu_redeploy_free

    - name: Switch the code, and run the smoke test
      gpuops.proxmox.pct_job:
        settings: "{{ __gpu_settings }}"
        state: replaced
        phases: [switch, smoke]
      register: __gpu_redeploy_switched

    - name: Wait until every smoke test has passed
      gpuops.proxmox.gpu_decide:
        question: go_on
        before: the launch
      register: __gpu_redeploy_tested

    # Ranks wait for each other, so none is proved before all run.
    - name: Launch the job
      gpuops.proxmox.pct_job:
        settings: "{{ __gpu_settings }}"
        state: replaced
        phases: [launch]
      register: __gpu_redeploy_launched

    - name: Prove that the job runs
      gpuops.proxmox.pct_job:
        settings: "{{ __gpu_settings }}"
        state: replaced
        phases: [prove]
      register: __gpu_redeploy_proved
  always:
    - name: Choose the ranks that gpu_rollback_auto puts back
      gpuops.proxmox.gpu_decide:
        question: way_back
      register: __gpu_redeploy_way_back
      ignore_errors: true # the ranks still have to go back, and the report fails the node

    - name: Start the runs again that were replaced
      ansible.builtin.include_tasks: ../../gpu/tasks/resume.yml
      when: __gpu_redeploy_way_back.resumes | default([]) | length > 0

- name: Wait until the job runs on every node
  gpuops.proxmox.gpu_decide:
    question: go_on
    before: the hook
  register: __gpu_redeploy_running
