"""Word the errors of every database in the same way, with their cause and their remedy."""

from __future__ import annotations

from enum import Enum, auto

from contract_ops.common.errors import SourceError
from contract_ops.sources.retry import TransientSourceError


class Fault(Enum):
    """Why a server refused or failed. The text of any but `OTHER` quotes no data."""

    LOGIN = auto()
    MISCONFIGURED = auto()  # an unknown database, a bad certificate, a missing driver
    UNREACHABLE = auto()
    LOST = auto()
    LOCKED = auto()
    TIMEOUT = auto()
    FORBIDDEN = auto()
    TOO_COSTLY = auto()
    OTHER = auto()


_TRANSIENT_FAULTS = (Fault.UNREACHABLE, Fault.LOST, Fault.LOCKED)
_PROBLEMS_AND_REMEDIES = {
    Fault.LOGIN: ("the login for {} was refused", "check the user and the password"),
    Fault.MISCONFIGURED: ("{} cannot be opened", "check the server's entry, or its URL in the settings"),
    Fault.UNREACHABLE: ("the server of {} cannot be reached", "check its host and port, and that it is up"),
    Fault.LOST: ("the connection was lost while {} was read", "check the server and the network"),
    Fault.LOCKED: ("{} is locked", "check it when its writer has finished"),
    Fault.TIMEOUT: ("a query on {} ran out of time", "raise the setting query_timeout, or the server's own limit"),
    Fault.FORBIDDEN: ("access to {} was refused", "grant the monitor's role SELECT on it"),
    Fault.TOO_COSTLY: (
        "{} was not checked, as the run would be billed for too many bytes",
        "raise the setting max_bytes_billed, or give the contract a 'window' with an 'updatedColumn'",
    ),
    Fault.OTHER: ("{} cannot be read", "try to select from it as the monitor's role"),
}


def driver_error(error: Exception) -> Exception:
    """Return the driver's own error behind one of SQLAlchemy's, or else the error itself."""
    return getattr(error, "orig", None) or error


def fault_error(fault: Fault, origin: str, cause: str, remedy: str | None = None) -> SourceError:
    """Return the error for a fault, which is transient if a retry may help. `remedy` replaces the usual one."""
    problem, usual_remedy = _PROBLEMS_AND_REMEDIES[fault]
    error_type = TransientSourceError if fault in _TRANSIENT_FAULTS else SourceError
    return error_type(f"{problem.format(origin)} ({cause}); {remedy or usual_remedy}")
