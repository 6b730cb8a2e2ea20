#!/bin/sh
# Upgrade the lock, prove it, and open a pull request that says what moved.
set -eu

cudalock resolve --upgrade
# An upgrade that cannot be made to work ends the job here, and proposes nothing.
cudalock prove
if [ -z "$(git status --porcelain)" ]; then
    exit 0
fi
summary=$(cudalock diff HEAD --markdown)
git switch --force-create cudalock-upgrade
git add --all
git commit --message "Upgrade the lock"
git push --force origin cudalock-upgrade
gh pr create --title "Upgrade the lock" --body "$summary" || gh pr edit --body "$summary"
