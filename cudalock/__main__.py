from cudalock.cli import main

raise SystemExit(main())
