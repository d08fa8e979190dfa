name: leaderboard

on:
  pull_request:
  push:
    branches: [main]

permissions: {}

jobs:
  # This job runs a pull request's code, so it has no secrets, keeps no token, and saves no cache.
  verify:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Install
        run: |
          sudo apt-get update && sudo apt-get install --yes bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          pip install -e .
      - name: Verify
        run: |
          rankbench leaderboard # a submitter need not: main regenerates it
          .ci/board HEAD^

  # This one runs no entry.
  regenerate:
    if: github.event_name == 'push'
    needs: verify
    runs-on: ubuntu-24.04
    concurrency: regenerate
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          ref: main
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install -e .
      - name: Commit the Markdown
        run: |
          rankbench leaderboard
          git add README.md leaderboard
          git diff --cached --quiet && exit
          git -c user.name="github-actions[bot]" -c user.email="41898282+github-actions[bot]@users.noreply.github.com" \
            commit --message "Regenerate the leaderboard"
          git push
