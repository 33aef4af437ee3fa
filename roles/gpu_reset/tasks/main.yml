---
- name: Begin
  ansible.builtin.import_role:
    name: gpuops.proxmox.gpu
    tasks_from: begin
  vars:
    __gpu_playbook: reset

- name: Reset
  block:
    - name: Plan, where the nodes go together
      ansible.builtin.import_tasks: look.yml

    - name: Wait for the other nodes
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu
        tasks_from: fleet
      vars:
        __gpu_before: reset

    - name: Stop
      ansible.builtin.import_tasks: stop.yml
  rescue:
    - name: Keep the failure
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu
        tasks_from: rescue

- name: Report
  ansible.builtin.import_role:
    name: gpuops.proxmox.gpu
    tasks_from: finish
