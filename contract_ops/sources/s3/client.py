"""Ask one bucket for keys and bytes, and name its faults. Credentials come from the AWS chain."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import IO, Any, Self

from contract_ops.common.errors import SourceError, require_extra
from contract_ops.sources.model import Bucket, SourceFile
from contract_ops.sources.retry import SourceChangedError, TransientSourceError, longest_wait, with_retry

with require_extra("S3", "s3"):
    from botocore import exceptions as faults
    from botocore.config import Config
    from botocore.loaders import create_loader
    from botocore.session import get_session

MAX_CONNECTIONS = 8

_DESCRIPTIONS = create_loader()  # of the API, which take longer to parse than a small table to check
_CHUNK = 1 << 20
_LOGIN_CODES = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "TokenRefreshRequired")
_BUSY_CODES = ("SlowDown", "RequestTimeout", "Throttling", "ThrottlingException")
_LOST = (faults.HTTPClientError, faults.IncompleteReadError, faults.FlexibleChecksumError)
_CHAIN = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the machine a role"


class S3Client:
    def __init__(self, bucket: Bucket, origin: str) -> None:
        self.bucket, self.origin = bucket, origin
        self.abandoned = threading.Event()  # one request has failed for good, so the others need not go on
        wait = longest_wait()
        config = Config(
            retries={"total_max_attempts": 1},
            connect_timeout=wait,
            read_timeout=wait,
            max_pool_connections=MAX_CONNECTIONS,
        )
        with self._naming_faults():
            self._session = get_session()  # a new one, to see new credentials
            self._session.register_component("data_loader", _DESCRIPTIONS)
            try:
                self._s3 = self._session.create_client("s3", endpoint_url=bucket.endpoint, config=config)
            except ValueError:
                raise SourceError(f"the endpoint for {origin} is no URL; write it as https://host:port") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._s3.close()

    def list_objects(self, prefix: str, only_first: bool = False) -> Iterator[dict[str, Any]]:
        """Every object whose key begins so, in the order of the keys."""
        asked: dict[str, Any] = {"Bucket": self.bucket.name, "Prefix": prefix} | ({"MaxKeys": 1} if only_first else {})
        while True:
            page = self._retried(lambda: self._s3.list_objects_v2(**asked))
            yield from page.get("Contents", ())
            if only_first or not page.get("IsTruncated"):
                return
            if page.get("NextContinuationToken") in (None, asked.get("ContinuationToken")):
                raise SourceError(f"the listing of {self.origin} was cut short; the store must support ListObjectsV2")
            asked["ContinuationToken"] = page["NextContinuationToken"]

    def copy_range(self, file: SourceFile, start: int, end: int, into: IO[bytes]) -> None:
        """Write these bytes of the object, as it was listed, at their own place in a local file."""

        def attempt() -> None:
            if self.abandoned.is_set():
                raise SourceError(f"{file.label} was not fetched")
            into.seek(start)
            span = f"bytes={start}-{end - 1}"
            answer = self._s3.get_object(Bucket=self.bucket.name, Key=file.key, Range=span, IfMatch=f'"{file.version}"')
            with closing(answer["Body"]) as body:
                if answer["ETag"].strip('"') != file.version:  # a store may ignore If-Match
                    raise self._moved(file)
                for chunk in body.iter_chunks(_CHUNK):
                    into.write(chunk)
            if into.tell() != end:
                raise TransientSourceError(f"{file.label} of {self.origin} did not arrive whole; check the store")

        if start < end:
            self._retried(attempt, file)

    def access_options(self, prefix: str) -> dict[str, str | None]:
        """What another library needs to reach the bucket as this client does."""
        region = self._region(prefix)
        with self._naming_faults():
            keys = self._session.get_credentials().get_frozen_credentials()
        endpoint = self._s3.meta.endpoint_url
        is_aws = re.search(r"//s3[\w.-]*\.amazonaws\.com(\.cn)?$", endpoint)
        return {
            "endpoint": None if is_aws and not self.bucket.endpoint else endpoint,
            "region": region,
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "session_token": keys.token,
        }

    def _region(self, prefix: str) -> str:
        """The bucket's own, which boto3 finds by itself and other libraries do not."""
        answer = self._retried(lambda: self._s3.list_objects_v2(Bucket=self.bucket.name, Prefix=prefix, MaxKeys=1))
        return str(answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region") or self._s3.meta.region_name)

    def _retried(self, request: Callable[[], Any], file: SourceFile | None = None) -> Any:
        def attempt() -> Any:
            with self._naming_faults(file):
                return request()

        return with_retry(attempt)

    def _moved(self, file: SourceFile) -> SourceChangedError:
        return SourceChangedError(
            f"{file.label} changed while {self.origin} was read; check it when its writer has finished"
        )

    @contextmanager
    def _naming_faults(self, file: SourceFile | None = None) -> Iterator[None]:
        """In our own words, as the library's hold the address, and a store's may hold the key's id."""
        try:
            yield
        except faults.ClientError as error:
            raise self._refusal(error.response, file) from None
        except faults.SSLError:
            raise SourceError(f"TLS failed for {self.origin}; check the endpoint, or set AWS_CA_BUNDLE") from None
        except faults.ConnectionError:
            raise TransientSourceError(
                f"the store of {self.origin} cannot be reached; check its endpoint, and that it is up"
            ) from None
        except _LOST:
            raise TransientSourceError(
                f"the connection was lost while {self.origin} was read; check the store and the network"
            ) from None
        except faults.ParamValidationError:
            raise SourceError(f"{self.origin} names no valid bucket; write it as s3://bucket/path") from None
        except faults.BotoCoreError as error:
            raise SourceError(
                f"no AWS credentials were found for {self.origin} ({type(error).__name__}); {_CHAIN}"
            ) from None

    def _refusal(self, response: dict[str, Any], file: SourceFile | None) -> SourceError:
        code, status = response.get("Error", {}).get("Code"), response["ResponseMetadata"].get("HTTPStatusCode", 0)
        if code == "NoSuchBucket":
            return SourceError(f"the bucket of {self.origin} does not exist; check its name and the endpoint")
        if file and status in (404, 412, 416):
            return self._moved(file)
        if code in _LOGIN_CODES:
            return SourceError(f"the login to {self.origin} was refused ({code}); {_CHAIN}")
        if status in (401, 403) and code != "InvalidObjectState":
            return SourceError(f"access to {self.origin} was refused ({code}); grant s3:ListBucket and s3:GetObject")
        kind = TransientSourceError if status >= 500 or status in (408, 429) or code in _BUSY_CODES else SourceError
        return kind(f"the store answered {status} ({code}) for {file.label if file else self.origin}; check the store")
