---
# restart.yml and rollback.yml use these steps too, with a deployment that the container has recorded.
- name: Replace the job
  block:
    - name: Do the steps, until one fails
      any_errors_fatal: false # so that no other node is left half done
      timeout: 0 # each step has a deadline of its own
      block:
        - name: Check the variables, and resolve each container's job
          gpuops.proxmox.gpu_settings:
            playbook: "{{ __gpu_playbook | default('redeploy') }}"
          register: __gpu_settings # noqa: var-naming[no-role-prefix]
          no_log: true # a job's command may hold a secret

        - name: Prepare and check the deployment. A redeploy copies its code with scp and pct push
          gpuops.proxmox.pct_deploy:
            settings: "{{ __gpu_settings }}"
            state: staged
            restart: >- # another node's change restarts a rank too, so it has to be ready for that
              {{ 'changed' if __gpu_settings.playbook == 'redeploy' and not __gpu_settings.together else 'always' }}
          register: __gpu_redeploy_staged

        - name: Wait until every node that goes together has passed its checks, and give the ranks
          gpuops.proxmox.gpu_decide:
            question: ranks
          register: __gpu_redeploy_ranks
          when: __gpu_settings.together

        - name: Run gpu_hook_before_stop
          ansible.builtin.include_tasks: ../../gpu/tasks/hook.yml
          vars:
            __gpu_hook_name: before_stop # noqa: var-naming[no-role-prefix]
          when: "'before_stop' in __gpu_settings.hooks"

        # The node does all of this by itself, so that a lost connection leaves no job down.
        - name: Stop the old run through pct exec, read nvidia-smi, and start the new run
          gpuops.proxmox.pct_job:
            settings: "{{ __gpu_settings }}"
            state: replaced
          register: __gpu_redeploy_replaced
          when: not __gpu_settings.together

        - name: Do the same in step with the other nodes that go together
          ansible.builtin.include_tasks: together.yml
          when: __gpu_settings.together

        - name: Assert that every GPU was read, and was free before the start
          ansible.builtin.import_tasks: ../../gpu_verify/tasks/assert.yml

        - name: Run gpu_hook_after_start
          ansible.builtin.include_tasks: ../../gpu/tasks/hook.yml
          vars:
            __gpu_hook_name: after_start # noqa: var-naming[no-role-prefix]
          when: "'after_start' in __gpu_settings.hooks"
  always:
    - name: Report, and fail unless the node has passed
      ansible.builtin.import_tasks: ../../gpu/tasks/report.yml
