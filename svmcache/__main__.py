from svmcache.cli import main

raise SystemExit(main())
