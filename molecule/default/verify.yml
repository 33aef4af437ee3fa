---
- name: The runs are gone, and nothing else is
  hosts: gpu-nodes
  gather_facts: false
  tasks:
    - name: Look at the node
      ansible.builtin.import_tasks: tasks/look.yml

    - name: Assert that only the bystanders are left
      ansible.builtin.assert:
        that:
          - item.run | intersect(lab_living) == []
          - item.bystanders | difference(lab_living) == []
        fail_msg: "Living processes: {{ lab_living }}"
        quiet: true
      loop: "{{ lab_processes }}"

    - name: Assert that no run came back and no memory is held
      ansible.builtin.assert:
        that:
          - "'train.py' not in lab_table.stdout"
          - lab_memory.stdout_lines == ['0', '0', '0', '0']
        fail_msg: "MiB in use: {{ lab_memory.stdout_lines }}. Processes: {{ lab_table.stdout }}"
        quiet: true
