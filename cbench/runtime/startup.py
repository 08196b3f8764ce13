"""Records when cbench was imported, and which modules had been imported before it.

A source file that is modified after its module's import may differ from the code in memory.
"""

import sys
import time

IMPORT_TIMESTAMP = time.time()
PRELOADED_MODULES = frozenset(sys.modules)
