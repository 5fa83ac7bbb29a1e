"""List and download the objects of one bucket, with credentials from the AWS chain.

Requests are retried by `with_retry`, not by botocore, whose retry modes count attempts instead of seconds and do not
cover a download that breaks off.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from typing import IO, Any, Self

from contract_ops.common.errors import SourceError, require_extra
from contract_ops.sources.model import Bucket, SourceFile
from contract_ops.sources.retry import SourceChangedError, TransientSourceError, request_timeout, with_retry

with require_extra("S3", "s3"):
    from botocore import exceptions
    from botocore.config import Config
    from botocore.loaders import create_loader
    from botocore.session import get_session

MAX_CONNECTIONS = 8

_API_LOADER = create_loader()  # shared, as the API's description takes longer to parse than a small table to check
_CHUNK_BYTES = 1 << 20
_AWS_ENDPOINT = re.compile(r"//s3[\w.-]*\.amazonaws\.com(\.cn)?$")
_DIRECTORY_BUCKET_SUFFIXES = ("--x-s3", "--xa-s3")  # of such a bucket's name, and of its access point's alias
_LOGIN_CODES = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "TokenRefreshRequired")
_BUSY_CODES = ("SlowDown", "RequestTimeout", "Throttling", "ThrottlingException")
_BUSY_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_DENIED_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_CHANGED_STATUSES = (HTTPStatus.NOT_FOUND, HTTPStatus.PRECONDITION_FAILED, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
_LOST_CONNECTION_ERRORS = (exceptions.HTTPClientError, exceptions.IncompleteReadError, exceptions.FlexibleChecksumError)
_CREDENTIALS_REMEDY = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the machine a role"


class S3Client:
    """A client for one bucket, which threads may share. It retries for `timeout` seconds, and raises SourceError."""

    def __init__(self, bucket: Bucket, origin: str, timeout: float) -> None:
        self.bucket = bucket
        self.origin = origin  # how messages name the data
        self.cancelled = threading.Event()  # one download has failed for good, so the others need not go on
        self._timeout = timeout
        self._is_directory_bucket = bucket.name.endswith(_DIRECTORY_BUCKET_SUFFIXES)
        config = Config(
            retries={"total_max_attempts": 1},
            connect_timeout=request_timeout(timeout),
            read_timeout=request_timeout(timeout),
            max_pool_connections=MAX_CONNECTIONS,
        )
        with self._translate_errors():
            self._session = get_session()  # a new one, to see new credentials
            self._session.register_component("data_loader", _API_LOADER)
            try:
                self._s3 = self._session.create_client("s3", endpoint_url=bucket.endpoint, config=config)
            except ValueError:
                raise SourceError(f"the endpoint for {origin} is no URL; write it as https://host:port") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._s3.close()

    def list_objects(self, prefix: str) -> Iterator[dict[str, Any]]:
        """Yield every object whose key has this prefix, in any order. A directory bucket lists only whole folders."""
        listed_prefix = _folder_of(prefix) if self._is_directory_bucket else prefix
        return (entry for entry in self._list_all_pages(listed_prefix) if entry["Key"].startswith(prefix))

    def find_object(self, key: str) -> dict[str, Any] | None:
        """Return the listing's entry for exactly this key, or None if there is no such object."""
        if self._is_directory_bucket:
            entries = self._list_all_pages(_folder_of(key), Delimiter="/")
        else:
            entries = self._list_page(key, MaxKeys=1).get("Contents", ())  # a key sorts before all that extend it
        return next((entry for entry in entries if entry["Key"] == key), None)

    def copy_range(self, file: SourceFile, start: int, end: int, into: IO[bytes]) -> None:
        """Download the bytes `[start, end)` of an object to the same position in a local file.

        Raises SourceChangedError if the object is no longer the one that was listed.
        """

        def attempt() -> None:
            if self.cancelled.is_set():
                raise SourceError(f"{file.label} was not fetched")
            into.seek(start)
            response = self._s3.get_object(
                Bucket=self.bucket.name, Key=file.key, Range=f"bytes={start}-{end - 1}", IfMatch=f'"{file.version}"'
            )
            with closing(response["Body"]) as body:
                if response["ETag"].strip('"') != file.version:  # a store may ignore If-Match
                    raise self._changed_error(file)
                for chunk in body.iter_chunks(_CHUNK_BYTES):
                    into.write(chunk)
            if into.tell() != end:
                raise TransientSourceError(f"{file.label} of {self.origin} did not arrive whole; check the store")

        if start < end:
            self._request(attempt, file)

    def access_options(self, prefix: str) -> dict[str, str | None]:
        """Return the endpoint, region and keys with which another library can reach the bucket as this client does."""
        region = self._find_region(prefix)
        with self._translate_errors():
            credentials = self._session.get_credentials().get_frozen_credentials()
        endpoint = self._s3.meta.endpoint_url
        is_default_endpoint = not self.bucket.endpoint and _AWS_ENDPOINT.search(endpoint)
        return {
            "endpoint": None if is_default_endpoint else endpoint,
            "region": region,
            "access_key_id": credentials.access_key,
            "secret_access_key": credentials.secret_key,
            "session_token": credentials.token,
        }

    def _find_region(self, prefix: str) -> str:
        """Return the bucket's own region, which botocore finds by itself and other libraries do not."""
        headers = self._list_page(prefix, MaxKeys=1)["ResponseMetadata"]["HTTPHeaders"]
        return str(headers.get("x-amz-bucket-region") or self._s3.meta.region_name)

    def _list_all_pages(self, prefix: str, **options: object) -> Iterator[dict[str, Any]]:
        """Yield the entries of every page of the listing of a prefix.

        botocore's paginator cannot retry one page, and it takes a truncated listing without a token for a whole one.
        """
        position: dict[str, str] = {}
        while True:
            page = self._list_page(prefix, **options, **position)
            yield from page.get("Contents", ())
            if not page.get("IsTruncated"):
                return
            token = page.get("NextContinuationToken")
            if token in (None, position.get("ContinuationToken")):
                raise SourceError(f"the listing of {self.origin} was cut short; the store must support ListObjectsV2")
            position = {"ContinuationToken": token}

    def _list_page(self, prefix: str, **options: object) -> Any:
        """Return one page of the listing of a prefix."""
        return self._request(lambda: self._s3.list_objects_v2(Bucket=self.bucket.name, Prefix=prefix, **options))

    def _request(self, send: Callable[[], Any], file: SourceFile | None = None) -> Any:
        """Send a request, about `file` if one is given, and retry it after transient errors."""

        def attempt() -> Any:
            with self._translate_errors(file):
                return send()

        return with_retry(attempt, self._timeout)

    @contextmanager
    def _translate_errors(self, file: SourceFile | None = None) -> Iterator[None]:
        """Turn the block's botocore errors into SourceError.

        Their text is not repeated, as botocore's holds the address, and a store's may hold the access key's id.
        """
        try:
            yield
        except exceptions.ClientError as error:
            raise self._response_error(error.response, file) from None
        except exceptions.SSLError:
            raise SourceError(f"TLS failed for {self.origin}; check the endpoint, or set AWS_CA_BUNDLE") from None
        except exceptions.ConnectionError:
            raise TransientSourceError(
                f"the store of {self.origin} cannot be reached; check its endpoint, and that it is up"
            ) from None
        except _LOST_CONNECTION_ERRORS:
            raise TransientSourceError(
                f"the connection was lost while {self.origin} was read; check the store and the network"
            ) from None
        except exceptions.ParamValidationError:
            raise SourceError(f"{self.origin} names no valid bucket; write it as s3://bucket/path") from None
        except exceptions.BotoCoreError as error:
            raise SourceError(
                f"no AWS credentials were found for {self.origin} ({type(error).__name__}); {_CREDENTIALS_REMEDY}"
            ) from None

    def _response_error(self, response: dict[str, Any], file: SourceFile | None) -> SourceError:
        """Return the SourceError for a store's error response, which is transient if a retry may help."""
        code = response.get("Error", {}).get("Code")
        status = response["ResponseMetadata"].get("HTTPStatusCode", 0)
        if code == "NoSuchBucket":
            return SourceError(f"the bucket of {self.origin} does not exist; check its name and the endpoint")
        if file and status in _CHANGED_STATUSES:
            return self._changed_error(file)
        if code in _LOGIN_CODES:
            return SourceError(f"the login to {self.origin} was refused ({code}); {_CREDENTIALS_REMEDY}")
        if status in _DENIED_STATUSES and code != "InvalidObjectState":  # which is about an archived object
            return SourceError(f"access to {self.origin} was refused ({code}); grant s3:ListBucket and s3:GetObject")
        message = f"the store answered {status} ({code}) for {file.label if file else self.origin}; check the store"
        return TransientSourceError(message) if _is_transient(status, code) else SourceError(message)

    def _changed_error(self, file: SourceFile) -> SourceChangedError:
        """Return the error for an object that was replaced or removed after it was listed."""
        return SourceChangedError(
            f"{file.label} changed while {self.origin} was read; check it when its writer has finished"
        )


def _folder_of(key: str) -> str:
    """Return a key or a prefix up to and including its last slash, which is nothing at the top of a bucket."""
    folder, slash, _ = key.rpartition("/")
    return folder + slash


def _is_transient(status: int, code: str | None) -> bool:
    """Return whether a response says that the store is failing or busy, and not that the request is wrong."""
    return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _BUSY_STATUSES or code in _BUSY_CODES
