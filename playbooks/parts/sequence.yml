---
- name: Replace the running job
  hosts: all
  gather_facts: false
  serial: "{{ hostvars[ansible_play_hosts_all | first].__gpu_run.serial | default(0) }}"
  tasks:
    - name: Replace the running job
      block:
        - name: Stop after too many failures
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu
            tasks_from: fleet
          vars:
            __gpu_before: stage

        - name: Stage
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu_deploy
            tasks_from: stage

        - name: Wait for the other nodes
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu
            tasks_from: fleet
          vars:
            __gpu_before: reset

        - name: Stop
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu_reset
            tasks_from: stop

        - name: Verify
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu_verify
            tasks_from: assert
          vars:
            __gpu_verify_subject: "{{ __gpu_reset_result }}"

        - name: Wait for the other nodes
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu
            tasks_from: fleet
          vars:
            __gpu_before: switch

        - name: Switch
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu_deploy
            tasks_from: switch

        - name: Smoke test
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu_job
            tasks_from: smoke

        - name: Wait for the other nodes
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu
            tasks_from: fleet
          vars:
            __gpu_before: launch

        - name: Launch, where the nodes go together
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu_job
            tasks_from: launch

        - name: Start
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu_job
            tasks_from: start
      rescue:
        - name: Keep the failure
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu
            tasks_from: rescue
