# Checks the committed winners on every pull request, and tunes them further each night.
# The runner has a Hopper GPU, and megaloom on its PATH.
name: megaloom

on:
  pull_request:
  schedule:
    - cron: "0 2 * * *"

concurrency: gpu  # two jobs on one GPU would disturb each other's times

jobs:
  kernels:
    runs-on: [self-hosted, h200]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4

      - name: Check the winners
        run: megaloom check --db trials.db --junit check.xml --markdown "$GITHUB_STEP_SUMMARY"

      - name: Tune
        if: github.event_name == 'schedule'
        run: |
          megaloom tune qwen3-8b --batch 1,8 --context 1024 --device cuda --db trials.db --budget 10m
          megaloom results --db trials.db --html report.html

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: megaloom
          path: |
            check.xml
            report.html
            trials.db
