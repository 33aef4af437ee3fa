---
# Run this with `make test-molecule`, which starts the lab and its workloads: see tests/molecule_lab.py.
ansible:
  executor:
    args:
      ansible_playbook:
        # Without the lab this names no file, and the run fails before it connects to anything.
        - --inventory=${LAB_INVENTORY:-/dev/null/run-make-test-molecule}
  cfg:
    defaults:
      force_valid_group_names: ignore
      inject_facts_as_vars: false
      interpreter_python: auto_silent
      display_skipped_hosts: false
    inventory:
      any_unparsed_is_failed: true
      host_pattern_mismatch: error
    ssh_connection:
      pipelining: true

# It would install a copy of the collection. The checkout's own is used.
prerun: false

scenario:
  test_sequence:
    - check
    - verify untouched.yml
    - converge
    - idempotence
    - verify
