"""The code location that `workspace.yaml` loads: the contracts in CONTRACT_OPS_PATHS, else the default folder's."""

import os

from contract_ops.orchestration.dev_server import PATHS_VARIABLE
from contract_ops.orchestration.lazy_repository import code_location

defs = code_location([path for path in os.environ.get(PATHS_VARIABLE, "").split(os.pathsep) if path])
