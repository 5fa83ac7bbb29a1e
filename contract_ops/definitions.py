"""The Dagster code location that `workspace.yaml` loads.

It holds the contracts in the files and folders that CONTRACT_OPS_PATHS lists, or else those in the default folder.
"""

import os

from contract_ops.orchestration.dev_server import PATHS_VARIABLE
from contract_ops.orchestration.lazy_repository import code_location

defs = code_location([path for path in os.environ.get(PATHS_VARIABLE, "").split(os.pathsep) if path])
