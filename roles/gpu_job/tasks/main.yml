---
- name: Begin
  ansible.builtin.import_role:
    name: gpuops.proxmox.gpu
    tasks_from: begin
  vars:
    __gpu_playbook: job

- name: Start
  block:
    - name: Stop after too many failures
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu
        tasks_from: fleet
      vars:
        __gpu_before: smoke

    - name: Smoke test
      ansible.builtin.import_tasks: smoke.yml

    - name: Start
      ansible.builtin.import_tasks: start.yml
  rescue:
    - name: Keep the failure
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu
        tasks_from: rescue

- name: Report
  ansible.builtin.import_role:
    name: gpuops.proxmox.gpu
    tasks_from: finish
