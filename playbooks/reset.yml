---
# Stops the GPU jobs, and proves that the GPUs are free.
- name: Begin
  ansible.builtin.import_playbook: parts/begin.yml
  vars:
    __gpu_playbook: reset

- name: Reset
  hosts: all
  gather_facts: false
  serial: "{{ hostvars[ansible_play_hosts_all | first].__gpu_run.serial | default(0) }}"
  tasks:
    - name: Reset
      block:
        - name: Plan, where the nodes go together
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu_reset
            tasks_from: look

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
      rescue:
        - name: Keep the failure
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu
            tasks_from: rescue

- name: Finish
  ansible.builtin.import_playbook: parts/finish.yml
