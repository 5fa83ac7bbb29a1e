"""What the Delta and Iceberg readers share: reaching a table's location, and classifying their libraries' errors."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Server, Table
from contract_ops.sources.locations import Location, describe_cause
from contract_ops.sources.model import Source
from contract_ops.sources.retry import TransientSourceError, with_retry

# Both libraries pass on the errors of other libraries, which only their text tells apart.
_TRANSIENT_TEXT = re.compile(
    "connect|timed? ?out|network|error sending request|(request|response) body|broken pipe|slow ?down|unavailable"
    "|internal.?(server.?)?error|servererror|bad gateway|too ?many ?requests|database is locked",
    re.IGNORECASE,
)
_ACCESS_DENIED_TEXT = re.compile("unauthori[sz]ed|forbidden|access.?denied|oauth|authorizationexpired", re.IGNORECASE)


def find_local_path(location: Location) -> Path:
    """Return a local table's absolute path, under the first base folder that has it. Raises SourceError."""
    path = Path(location.path.removeprefix("file://")).expanduser()
    for base in location.base_folders:
        if (base / path).exists():
            return (base / path).absolute()
    raise SourceError(f"there is no table at {location.origin}; check the path, and that the data was delivered")


def bucket_access_options(location: Location, timeout: float) -> dict[str, str]:
    """Return the endpoint, region and keys that plain files in the location's bucket would be read with."""
    from contract_ops.sources.s3.client import S3Client

    assert location.bucket
    with S3Client(location.bucket, location.origin, timeout) as client:
        options = client.access_options(location.key.rstrip("/") + "/")
    return {name: value for name, value in options.items() if value}


def read_with_retry(source: Source, table: Table, server: Server | None, read: Callable[[], None]) -> None:
    """Call `read`, retry it after a transient error, and raise any other error as a SourceError."""

    def attempt() -> None:
        try:
            read()
        except SourceError:
            raise
        except Exception as error:  # neither library has one base class for its errors
            raise _translate_error(error, source.origin, server, table) from None

    with_retry(attempt, source.context.timeout)


def _translate_error(error: Exception, origin: str, server: Server | None, table: Table) -> SourceError:
    """Return the SourceError for a library's error, which is transient if a retry may help."""
    text = f"{type(error).__name__} {error}"
    cause = describe_cause(error, server, table)
    if _ACCESS_DENIED_TEXT.search(text):
        return SourceError(f"access to {origin} was refused ({cause}); check the credentials")
    if _TRANSIENT_TEXT.search(text):
        remedy = "check the server and the network"
        return TransientSourceError(f"the connection failed while {origin} was read ({cause}); {remedy}")
    return SourceError(f"{origin} cannot be read ({cause}); check that the table is whole")
