import sys

from hasten.commands.main import main

sys.exit(main())
