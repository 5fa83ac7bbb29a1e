"""What Delta and Iceberg tables share: where they are, and how their libraries' faults are told apart."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Server, Table
from contract_ops.sources.locations import Location, redact_error
from contract_ops.sources.model import Source
from contract_ops.sources.retry import TransientSourceError, with_retry

# Both libraries pass on the faults of others, which only their words tell apart.
_PASSING = re.compile(
    "connect|timed? ?out|network|error sending request|(request|response) body|broken pipe|slow ?down|unavailable"
    "|internal.?(server.?)?error|servererror|bad gateway|too ?many ?requests|database is locked",
    re.IGNORECASE,
)
_REFUSED = re.compile("unauthori[sz]ed|forbidden|access.?denied|oauth|authorizationexpired", re.IGNORECASE)


def local_path(place: Location) -> Path:
    given = Path(place.path.removeprefix("file://")).expanduser()
    if found := next((base / given for base in place.base_folders if (base / given).exists()), None):
        return found.absolute()
    raise SourceError(f"there is no table at {place.origin}; check the path, and that the data was delivered")


def bucket_access(place: Location) -> dict[str, str]:
    """The endpoint, region and keys that plain files in that bucket would be read with."""
    from contract_ops.sources.s3.client import S3Client

    assert place.bucket
    with S3Client(place.bucket, place.origin) as client:
        return {name: value for name, value in client.access_options(place.key.rstrip("/") + "/").items() if value}


def read_with_retry(source: Source, table: Table, server: Server | None, read: Callable[[], None]) -> None:
    def attempt() -> None:
        try:
            read()
        except SourceError:
            raise
        except Exception as error:  # neither library has one base for its errors
            words, cause = f"{type(error).__name__} {error}", redact_error(error, server, table)
            if _REFUSED.search(words):
                raise SourceError(f"access to {source.origin} was refused ({cause}); check the credentials") from None
            if _PASSING.search(words):
                remedy = "check the server and the network"
                raise TransientSourceError(
                    f"the connection failed while {source.origin} was read ({cause}); {remedy}"
                ) from None
            raise SourceError(f"{source.origin} cannot be read ({cause}); check that the table is whole") from None

    with_retry(attempt)
