---
- name: Begin
  ansible.builtin.import_role:
    name: gpuops.proxmox.gpu
    tasks_from: begin
  vars:
    __gpu_playbook: deploy

- name: Deploy
  block:
    - name: Stop after too many failures
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu
        tasks_from: fleet
      vars:
        __gpu_before: stage

    - name: Stage
      ansible.builtin.import_tasks: stage.yml

    - name: Wait for the other nodes
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu
        tasks_from: fleet
      vars:
        __gpu_before: switch

    - name: Switch, where the nodes go together
      ansible.builtin.import_tasks: switch.yml
  rescue:
    - name: Keep the failure
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu
        tasks_from: rescue

- name: Report
  ansible.builtin.import_role:
    name: gpuops.proxmox.gpu
    tasks_from: finish
