---
# Copy to .github/workflows/watch.yml in the repository that holds your inventory.
# It needs the secrets and GPU_COLLECTION of github-deploy.yml. The gpu_watch_* variables belong in the inventory.
name: Watch

"on":
  schedule:
    - cron: "*/10 * * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  run:
    name: watch
    # The runner must reach the nodes over SSH, and have python3-venv and git.
    runs-on: [self-hosted, linux]
    environment:
      name: gpu-nodes
      # Otherwise each pass is recorded as a deployment.
      deployment: false
    timeout-minutes: 60
    # Not the group of the deploys: a waiting pass would cancel a waiting deploy.
    concurrency:
      group: gpu-watch
      cancel-in-progress: false
    env:
      # The path or URL of the collection's tarball, or git+<URL of your clone>,<tag or commit>.
      GPU_COLLECTION: ${{ vars.GPU_COLLECTION }}
      INVENTORY: inventory.yml
      ANSIBLE_FORKS: "50"
      ANSIBLE_HOST_KEY_CHECKING: "true"
      ANSIBLE_HOST_PATTERN_MISMATCH: error
      ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED: "true"
      ANSIBLE_PIPELINING: "true"
      ANSIBLE_PYTHON_INTERPRETER: auto_silent
      ANSIBLE_STDOUT_CALLBACK: gpuops.proxmox.brief
      ANSIBLE_TRANSFORM_INVALID_GROUP_CHARS: ignore
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Install Ansible and the collection
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "ansible-core>=2.18,<2.23"
          export ANSIBLE_COLLECTIONS_PATH="$RUNNER_TEMP/collections"
          "$RUNNER_TEMP/venv/bin/ansible-galaxy" collection install "${GPU_COLLECTION:?set this variable to where you keep the collection}"
          "$RUNNER_TEMP/venv/bin/pip" install -r "$ANSIBLE_COLLECTIONS_PATH/ansible_collections/gpuops/proxmox/requirements.txt"
          echo "ANSIBLE_COLLECTIONS_PATH=$ANSIBLE_COLLECTIONS_PATH" >> "$GITHUB_ENV"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"

      # A runner forgets what was posted. The cache remembers, so that each change is posted once.
      - name: Recall what was posted
        uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/watch
          key: gpu-watch-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: gpu-watch-

      - name: Run the playbook
        env:
          GPU_SSH_KEY: ${{ secrets.GPU_SSH_KEY }}
          GPU_KNOWN_HOSTS: ${{ secrets.GPU_KNOWN_HOSTS }}
          # Optional: a Slack or Mattermost webhook.
          GPU_WATCH_NOTIFY: ${{ secrets.GPU_WATCH_NOTIFY }}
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
          ansible-playbook -i "$INVENTORY" gpuops.proxmox.watch -l gpu-nodes \
            -e "gpu_report_dir=$RUNNER_TEMP/reports" -e gpu_operator=watch@github \
            -e "gpu_watch_state_file=$RUNNER_TEMP/watch/state.json" \
            -e '{"gpu_watch_notify": "{{ lookup(\"env\", \"GPU_WATCH_NOTIFY\") }}"}'

      - name: Remember what was posted
        if: always()
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/watch
          key: gpu-watch-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Show the report
        if: always()
        run: |
          report="$RUNNER_TEMP/reports/watch.md"
          if [ -f "$report" ]; then cat "$report" >> "$GITHUB_STEP_SUMMARY"; fi
