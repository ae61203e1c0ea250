"""`python -m pola_eqx` is `pola-eqx`."""

import sys

from pola_eqx.cli import main

sys.exit(main())
