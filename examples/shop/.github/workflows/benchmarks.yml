name: Benchmarks

on:
  pull_request:
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  benchmarks:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # --ubench-changed needs the base branch
      - uses: actions/setup-python@v5
        with:
          python-version: "3.15"
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/huggingface
            .ubench
          key: ubench-${{ github.run_id }}
          restore-keys: ubench-
      - name: Install
        env:
          PACKAGE: ${{ vars.UBENCH_PACKAGE }} # the git URL of ubench-tasks
        run: pip install pytest "$PACKAGE"
      - name: What this pull request touches
        if: github.event_name == 'pull_request'
        env:
          BASE: origin/${{ github.base_ref }}
        run: pytest --ubench-phase merge --ubench-changed "$BASE" --junit-xml results.xml
      - name: Everything, afresh
        if: github.event_name == 'schedule'
        run: pytest --ubench-no-cache --junit-xml results.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: results
          path: results.xml
