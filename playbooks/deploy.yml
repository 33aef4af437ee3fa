---
# Stages, checks and switches code. Stops nothing.
- name: Begin
  ansible.builtin.import_playbook: parts/begin.yml
  vars:
    __gpu_playbook: deploy

- name: Deploy
  hosts: all
  gather_facts: false
  serial: "{{ hostvars[ansible_play_hosts_all | first].__gpu_run.serial | default(0) }}"
  tasks:
    - name: Deploy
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
            __gpu_before: switch

        - name: Switch, where the nodes go together
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu_deploy
            tasks_from: switch
      rescue:
        - name: Keep the failure
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu
            tasks_from: rescue

- name: Finish
  ansible.builtin.import_playbook: parts/finish.yml
