"""Spare the suite needless work, as the command spares itself, before anything is imported."""

import gc
import os
from pathlib import Path

gc.set_threshold(100_000)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process that a test starts compiles the package again

# The warehouses' clients must find none of this machine's logins, and ask no cloud's metadata address. They read some
# of these when they are imported.
_FOLDER_WITHOUT_LOGINS = str(Path(__file__).parent)
OFFLINE_CLIENTS = {
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
    "SNOWFLAKE_HOME": _FOLDER_WITHOUT_LOGINS,
    "NO_GCE_CHECK": "true",
    "CLOUDSDK_CONFIG": _FOLDER_WITHOUT_LOGINS,
    "DATABRICKS_CONFIG_FILE": os.devnull,
}
os.environ.update(OFFLINE_CLIENTS)
