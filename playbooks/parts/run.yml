---
# Runs the workflow __gpu_playbook. These plays do what the roles do, with batches and with fewer tasks for each node.
- name: Begin
  # Ansible exits 0 when there are no hosts, so that has to be an error here.
  hosts: >-
    {{ 'all' if query('inventory_hostnames', 'all') else undef(hint='The inventory has no hosts, so nothing was done.
    Give one with -i, or copy inventory/examples/hosts.yml to inventory/, edit it, and run from the top of the clone.') }}
  gather_facts: false
  strategy: linear
  tasks:
    - name: Begin
      gpuops.proxmox.gpu_begin:
        playbook: "{{ __gpu_playbook }}"
      run_once: true
      register: __gpu_run

- name: Work on the nodes
  hosts: all
  gather_facts: false
  strategy: linear
  serial: "{{ hostvars[ansible_play_hosts_all | first].__gpu_run.serial | default(0) }}"
  tasks:
    - name: Run the steps
      # Not import_role: the role's defaults and argument spec take time to load, and the steps need neither.
      ansible.builtin.import_tasks: ../../roles/gpu/tasks/steps.yml

# A play of its own, so that it comes after the last batch.
- name: Finish
  hosts: all
  gather_facts: false
  strategy: linear
  tasks:
    - name: Report
      gpuops.proxmox.gpu_report:
      run_once: true
      register: __gpu_report

    - name: End on the nodes that have passed
      ansible.builtin.meta: end_host
      when: inventory_hostname in __gpu_report.passed | default([])

    - name: Fail the nodes that have not
      gpuops.proxmox.gpu_result:
        brief: true

    # No host gets this far unless the tasks above were left out.
    - name: Refuse to pass with nothing done
      gpuops.proxmox.gpu_report:
        left_out: "{{ __gpu_playbook }}"
      run_once: true
      tags: always
