from mezzo.cli.main import main

raise SystemExit(main())
