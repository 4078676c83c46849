from litebd.cli.main import main

raise SystemExit(main())
