---
# Judges the numbers, whatever the module concluded. A GPU is excused only where other jobs may keep it.
- name: Assert that every GPU was read, and that its memory is within the limit
  ansible.builtin.assert:
    that: __gpu_verify_not_free | length == 0
    fail_msg: "{{ __gpu_verify_not_free | join(', ') }}"
    quiet: true
  register: __gpu_verify_assertion
  vars:
    __gpu_verify_not_free: "{{ query('gpuops.proxmox.readings') | community.general.json_query(__gpu_verify_query) }}"
    __gpu_verify_query: >-
      [?gpu == null
      || (type(used_mib) != 'number' && !holders_only)
      || (used_mib > limit_mib && !kept_by_others)
      || has_holder].text
