"""The code location that `workspace.yaml` loads: the contracts in CONTRACT_OPS_PATHS, else the default folder's."""

import os

from contract_ops.orchestration import build_definitions
from contract_ops.orchestration.local import PATHS_VARIABLE

defs = build_definitions(*filter(None, os.environ.get(PATHS_VARIABLE, "").split(os.pathsep)))
