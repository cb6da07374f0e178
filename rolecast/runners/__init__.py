"""Where an evaluation runs. A runner knows nothing of cells, slots or the store."""

import importlib
from contextlib import suppress

# SDKs look for optional packages in sys.modules, and break on one that another thread has half imported: openai does
# so with httpx and numpy. So what the judge, the gateway, the price list and the selectors load late is loaded here,
# before any agent runs. An import statement is safe at any time, since it waits.
for _package in ("httpx", "httpcore", "httpx2", "pydantic", "numpy"):
    with suppress(ImportError):  # httpx2 comes with the price list, and may go with it
        importlib.import_module(_package)
