"""A service that runs searches for its clients. The README.md beside this file describes it.

SERVICE_STORE=postgresql://... uvicorn main:app --app-dir examples/service --workers 2 --timeout-graceful-shutdown 5
"""

import os
from pathlib import Path

from api import create_app
from logs import log_json
from problems import PROBLEMS

log_json()
app = create_app(PROBLEMS, Path(os.environ.get("SERVICE_DATA", "service-data")), os.environ.get("SERVICE_STORE"))
