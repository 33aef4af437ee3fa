---
- name: Report
  gpuops.proxmox.gpu_report:
  run_once: true # noqa: run-once[task]
  register: __gpu_report
  tags: always

- name: Fail the nodes that did not pass
  ansible.builtin.fail:
    msg: "{{ __gpu_report.codes[inventory_hostname] }}: see the report above, and docs/runbook.md."
  when: inventory_hostname in __gpu_report.codes
  tags: always
