"""Reading from and writing to S3. boto3 finds the credentials and the endpoint as usual."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from segue.errors import InputError, needs_extra
from segue.readers.wording import cause, printable, without_password

SCHEME = "s3://"
CONNECT_SECONDS = 3
UPLOAD_ATTEMPTS = 10
"""botocore's random waits double from 1 second up to 20, so these span a minute on average."""


def is_s3(place: object) -> bool:
    return isinstance(place, str) and place.startswith(SCHEME)


class Bucket:
    """The bucket of an `s3://bucket/key` URL. Every failure is an `InputError` with its cause."""

    def __init__(self, url: str, is_patient: bool = False) -> None:
        """`is_patient` is for uploading finished work. AWS_MAX_ATTEMPTS sets all attempts."""
        self.name, _, self.key = url.removeprefix(SCHEME).partition("/")
        self._url = printable(without_password(url), 300)
        if ":" in self.name or "@" in self.name:
            raise InputError(
                f"{self._url}: an S3 path can't hold credentials or a host. Set AWS_ACCESS_KEY_ID, "
                "AWS_SECRET_ACCESS_KEY and, for a store other than Amazon's, AWS_ENDPOINT_URL."
            )
        with needs_extra("s3"):
            import boto3
            from botocore.config import Config

        retries: Any = {"mode": "standard"}  # Three attempts.
        if is_patient and "AWS_MAX_ATTEMPTS" not in os.environ:
            retries["total_max_attempts"] = UPLOAD_ATTEMPTS
        config = Config(connect_timeout=CONNECT_SECONDS, retries=retries)
        with self._explained():
            self._client: Any = boto3.Session().client("s3", config=config)

    def sizes(self, prefix: str) -> dict[str, int]:
        """The size of each object whose key starts with `prefix`."""
        with self._explained():
            lister = self._client.get_paginator("list_objects_v2")
            pages = lister.paginate(Bucket=self.name, Prefix=prefix)
            return {row["Key"]: row["Size"] for page in pages for row in page.get("Contents", ())}

    @contextmanager
    def open(self, key: str) -> Iterator[BinaryIO]:
        with self._explained():
            reply = self._client.get_object(Bucket=self.name, Key=key)
            with closing(reply["Body"]) as body:
                yield body

    def check_exists(self) -> None:
        from botocore.exceptions import ClientError

        with self._explained():
            try:
                self._client.list_objects_v2(Bucket=self.name, Prefix=self.key, MaxKeys=1)
            except ClientError as error:
                if error.response["Error"]["Code"] != "AccessDenied":  # A writer may not list.
                    raise

    def upload(self, path: Path, key: str) -> None:
        with self._explained():
            self._client.upload_file(str(path), self.name, key)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:
            raise InputError(
                f"{self._url}: {without_password(cause(error))}. Check the bucket's name, the AWS "
                "credentials and AWS_ENDPOINT_URL."
            ) from None


@contextmanager
def staged_output(out: str | Path) -> Iterator[Path]:
    """A local path at which to write a file. If `out` is on S3, it is then uploaded.

    A missing bucket is refused before the work starts. Nothing is uploaded if the work fails,
    and the file is kept if the upload does.
    """
    if not is_s3(out):
        yield Path(out)
        return
    Bucket(str(out)).check_exists()
    bucket = Bucket(str(out), is_patient=True)
    key = bucket.key.strip("/")
    with tempfile.TemporaryDirectory(prefix="segue-") as folder:
        path = Path(folder, Path(key).name.lstrip(".") or "output")
        yield path
        try:
            bucket.upload(path, key)
        except InputError as error:
            kept = path.rename(Path(tempfile.mkdtemp(prefix="segue-"), path.name))
            raise InputError(f"{error} The finished file is kept at {kept}.") from None


@contextmanager
def mirrored_folder(out: str | Path, pattern: str) -> Iterator[Path]:
    """A local folder to add to and rewrite files in. If `out` is on S3, it is a copy of that.

    Only files whose whole relative path matches the regular expression are fetched. New and
    changed ones are then uploaded in order of name, so a cut-off upload leaves no gap.
    """
    if not is_s3(out):
        yield Path(out)
        return
    bucket = Bucket(str(out))
    prefix = f"{bucket.key.strip('/')}/".lstrip("/")
    with tempfile.TemporaryDirectory(prefix="segue-") as scratch:
        folder = Path(scratch)
        for key in bucket.sizes(prefix):
            if re.fullmatch(pattern, name := key.removeprefix(prefix)):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with bucket.open(key) as body, (folder / name).open("wb") as file:
                    shutil.copyfileobj(body, file)
                os.utime(folder / name, (0, 0))  # Any later time marks a change.
        yield folder
        bucket = Bucket(str(out), is_patient=True)
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder).as_posix()
            if re.fullmatch(pattern, name) and path.stat().st_mtime:
                bucket.upload(path, prefix + name)
