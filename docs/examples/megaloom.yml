# Tunes each night and commits the winners, and checks them on every pull request.
# In a new repository, start it once by hand. The runner has a Hopper GPU, and megaloom on its PATH.
name: megaloom

on:
  pull_request:
  workflow_dispatch:
  schedule:
    - cron: "0 2 * * *"

permissions:
  contents: write  # to commit trials.db

jobs:
  kernels:
    # Register one runner for each GPU: it takes one job at a time, so none disturbs another's times.
    runs-on: [self-hosted, h200]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4

      - name: Check the winners
        run: |
          if [ -e trials.db ]; then
            megaloom check --db trials.db --junit check.xml --markdown "$GITHUB_STEP_SUMMARY"
          else
            echo "There are no winners yet. The first tune commits them." >> "$GITHUB_STEP_SUMMARY"
          fi

      - name: Tune
        if: github.event_name != 'pull_request'
        run: |
          megaloom tune qwen3-8b --batch 1,8 --context 1024 --device cuda --db trials.db --budget 10m
          megaloom results --db trials.db --html report.html

      - name: Commit the winners
        if: github.event_name != 'pull_request'
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          git add --force trials.db
          if ! git diff --cached --quiet; then
            git commit --message "Update the tuned winners"
            git pull --rebase
            git push
          fi

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: megaloom
          if-no-files-found: ignore
          path: |
            check.xml
            report.html
