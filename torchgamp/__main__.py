"""`python -m torchgamp`."""

from torchgamp.cli import main

raise SystemExit(main())
