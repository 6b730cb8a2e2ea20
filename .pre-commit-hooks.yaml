- id: cudalock-check
  name: cudalock resolve --check
  description: Fail if the lock is stale or was edited by hand. Reads no index.
  entry: cudalock resolve --check
  language: python
  pass_filenames: false
  always_run: true
