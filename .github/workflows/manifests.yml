# Each week this adds what is new to data/manifests, and opens the result for review.
name: Manifests

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

concurrency: manifests
permissions: {}

env:
  BRANCH: refresh-manifests

jobs:
  # Proofs run other people's code, so this job holds no token that can write.
  refresh:
    # A proof installs whole frameworks, which needs about 30 GB of disk.
    runs-on: ${{ vars.MANIFESTS_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 350
    permissions:
      contents: read
      pull-requests: read
    steps:
      - name: Go on from the last refresh if it still awaits review
        id: start
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          ref=$(gh pr list --repo "$GITHUB_REPOSITORY" --head "$BRANCH" --json isCrossRepository \
            --jq 'if any(.[]; .isCrossRepository | not) then env.BRANCH else env.GITHUB_SHA end')
          echo "ref=$ref" >> "$GITHUB_OUTPUT"
      - uses: actions/checkout@v4
        with:
          ref: ${{ steps.start.outputs.ref }}
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y ffmpeg libsndfile1
      # Rows are saved as they are read, so a step that fails or runs out of time keeps its work.
      - run: make --keep-going manifests
        timeout-minutes: 120
      - run: make proofs
        if: ${{ !cancelled() }}
        timeout-minutes: 200
      - run: .venv/bin/pytest -q tests/test_manifests.py tests/linking/test_link_manifest.py
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: manifests
          path: data/manifests
    outputs:
      ref: ${{ steps.start.outputs.ref }}

  propose:
    needs: refresh
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ needs.refresh.outputs.ref }}
      - run: rm -r data/manifests
      - uses: actions/download-artifact@v4
        with:
          name: manifests
          path: data/manifests
      - name: Open the pull request
        env:
          GH_TOKEN: ${{ github.token }}
          RESULT: ${{ needs.refresh.result }}
          STARTED_FROM: ${{ needs.refresh.outputs.ref }}
        run: |
          git add data/manifests
          if git diff --cached --quiet; then exit 0; fi
          git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com \
            commit -m "Add new releases to the manifests"
          git push --force origin "HEAD:refs/heads/$BRANCH"
          body="Run $GITHUB_RUN_ID ended in $RESULT. A refresh only adds: look into any row that is gone."
          if [ "$STARTED_FROM" = "$BRANCH" ]; then
            gh pr comment "$BRANCH" --body "$body"
          else
            gh pr create --head "$BRANCH" --title "Add new releases to the manifests" --body "$body"
          fi
