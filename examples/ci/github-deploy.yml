---
# Copy to .github/workflows/deploy.yml in the repository of your training code.
# docs/ci.md of gpuops.proxmox lists the secrets and the variables that it needs.
# Put the names of your gpu_jobs in place of train and serve, in both lists.
name: Deploy

"on":
  # A push only deploys: the running job goes on.
  push:
    branches: [main]
  # Whatever stops a job is started by a person whom the variable GPU_OPERATORS names.
  workflow_dispatch:
    inputs:
      playbook:
        description: Stop the running job, then start what is deployed, this commit, or the deployment before
        type: choice
        options: [restart, redeploy, rollback]
        default: restart
      job:
        description: The job, as gpu_jobs names it
        type: choice
        options: [train, serve]
      resume:
        description: Go on from the last run (true) or begin afresh (false). If unset, a start that could overwrite work is refused
        type: choice
        options: [unset, "true", "false"]
        default: unset

permissions:
  contents: read

jobs:
  run:
    name: ${{ inputs.playbook || 'deploy' }} ${{ matrix.job }}
    strategy:
      # A cancelled deploy would leave one job on older code.
      fail-fast: false
      matrix:
        # A push deploys every job, and a person chooses one.
        job: ${{ fromJSON(inputs.job && format('["{0}"]', inputs.job) || '["train", "serve"]') }}
    # The runner must reach the nodes over SSH, and have python3-venv, git and git-lfs.
    runs-on: [self-hosted, linux]
    environment: gpu-nodes
    timeout-minutes: 60
    concurrency:
      group: gpu-nodes-${{ matrix.job }}
      cancel-in-progress: false
    env:
      # The path or URL of the collection's tarball, or git+<URL of your clone>,<tag or commit>.
      GPU_COLLECTION: ${{ vars.GPU_COLLECTION }}
      INVENTORY: inventory.yml
      PLAYBOOK: ${{ inputs.playbook || 'deploy' }}
      JOB: ${{ matrix.job }}
      GPU_RESUME: ${{ inputs.resume }}
      ANSIBLE_FORKS: "50"
      ANSIBLE_HOST_KEY_CHECKING: "true"
      ANSIBLE_HOST_PATTERN_MISMATCH: error
      ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED: "true"
      ANSIBLE_PIPELINING: "true"
      ANSIBLE_PYTHON_INTERPRETER: auto_silent
      ANSIBLE_STDOUT_CALLBACK: gpuops.proxmox.brief
      ANSIBLE_TRANSFORM_INVALID_GROUP_CHARS: ignore
    steps:
      # Anyone with write access can start a workflow, from any branch, and can run an old one again.
      - name: Check who may stop the job
        if: github.event_name != 'push'
        env:
          GPU_OPERATORS: ${{ vars.GPU_OPERATORS }}
        run: |
          if [ "$GITHUB_REF" != refs/heads/main ]; then
            echo "Start this workflow from the branch main, not from $GITHUB_REF." >&2
            exit 1
          fi
          if ! printenv GPU_OPERATORS | tr -s ', \t\r' '\n' | grep -qixF -- "$GITHUB_TRIGGERING_ACTOR"; then
            echo "$GITHUB_TRIGGERING_ACTOR may not stop the job: the repository's variable GPU_OPERATORS says who may." >&2
            exit 1
          fi

      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          submodules: recursive
          lfs: true

      # Tools, keys and reports all stay out of the checkout, which is what gets deployed.
      - name: Install Ansible and the collection
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "ansible-core>=2.18,<2.23"
          export ANSIBLE_COLLECTIONS_PATH="$RUNNER_TEMP/collections"
          "$RUNNER_TEMP/venv/bin/ansible-galaxy" collection install "${GPU_COLLECTION:?set this variable to where you keep the collection}"
          "$RUNNER_TEMP/venv/bin/pip" install -r "$ANSIBLE_COLLECTIONS_PATH/ansible_collections/gpuops/proxmox/requirements.txt"
          echo "ANSIBLE_COLLECTIONS_PATH=$ANSIBLE_COLLECTIONS_PATH" >> "$GITHUB_ENV"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"

      - name: Run the playbook
        env:
          GPU_SSH_KEY: ${{ secrets.GPU_SSH_KEY }}
          GPU_KNOWN_HOSTS: ${{ secrets.GPU_KNOWN_HOSTS }}
          # Only for an inventory with a vault.
          GPU_VAULT_PASSWORD: ${{ secrets.GPU_VAULT_PASSWORD }}
          # Only for an inventory from the Proxmox API.
          PROXMOX_TOKEN_SECRET: ${{ secrets.PROXMOX_TOKEN_SECRET }}
        run: |
          : "${GPU_SSH_KEY:?add this secret to the environment gpu-nodes, or to the repository}"
          : "${GPU_KNOWN_HOSTS:?add this secret to the environment gpu-nodes, or to the repository}"
          keys=$(mktemp -d "$RUNNER_TEMP/ssh.XXXXXX")
          trap 'rm -rf "$keys"' EXIT
          (umask 077 && printenv GPU_SSH_KEY | tr -d '\r' > "$keys/key")
          printenv GPU_KNOWN_HOSTS | tr -d '\r' > "$keys/known_hosts"
          unset GPU_SSH_KEY
          export ANSIBLE_PRIVATE_KEY_FILE="$keys/key"
          export ANSIBLE_SSH_COMMON_ARGS="-o UserKnownHostsFile=$keys/known_hosts -o StrictHostKeyChecking=yes"
          if [ -n "${GPU_VAULT_PASSWORD:-}" ]; then
            (umask 077 && printenv GPU_VAULT_PASSWORD > "$keys/vault")
            export ANSIBLE_VAULT_PASSWORD_FILE="$keys/vault"
          fi
          # A deploy starts nothing, so it takes no such choice.
          case "$PLAYBOOK:${GPU_RESUME:-}" in
            deploy:* | *: | *:unset) set -- ;;
            *) set -- -e "gpu_job_resume=$GPU_RESUME" ;;
          esac
          ansible-playbook -i "$INVENTORY" "gpuops.proxmox.$PLAYBOOK" -l gpu-nodes -e "gpu_job_name=$JOB" \
            -e "gpu_report_dir=$RUNNER_TEMP/reports" -e "gpu_operator=$GITHUB_TRIGGERING_ACTOR@github" "$@"

      - name: Show the report
        if: always()
        run: |
          report="$RUNNER_TEMP/reports/$PLAYBOOK.md"
          if [ -f "$report" ]; then cat "$report" >> "$GITHUB_STEP_SUMMARY"; fi

      - name: Keep the report
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: ${{ env.PLAYBOOK }}-${{ matrix.job }}-report-${{ github.run_attempt }}
          path: ${{ runner.temp }}/reports
