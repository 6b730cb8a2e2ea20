# Copy this to .github/workflows/, and upgrade.sh to .github/.
name: Upgrade the lock
on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:
permissions:
  contents: write
  pull-requests: write
jobs:
  upgrade:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      # Set this repository variable to the git address of your copy of cudalock.
      - run: pipx install "$CUDALOCK"
        env:
          CUDALOCK: ${{ vars.CUDALOCK }}
      - run: |
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          .github/upgrade.sh
        env:
          GH_TOKEN: ${{ github.token }}
