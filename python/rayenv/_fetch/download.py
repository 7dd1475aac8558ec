"""Downloads one URI: _RAYENV_URI=URI python _fetch/download.py FILE KNOWN_VERSION {fallback|only}.

The first line of output is the outcome, which agent/store/download.h explains. After `saved`, the
next line is the server's name for the version. After `outdated`, `unavailable` or `failed`, it is
the cause. Nothing follows `unchanged`. Each cloud vendor's own client handles authentication.
"""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import hashlib
import importlib
import os
import re
import resource
import sys
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

RAYS_TIMEOUT_S = 60
CHECK_TIMEOUT_S = 10
LARGEST_BYTES = 128 * 2**30
TOO_LARGE = (
    "the file is larger than the limit of 128GiB\nhint: have the job read large data from storage"
)
# The names of the exceptions that the clients raise when a server does not answer.
NO_ANSWER = {"ConnectionError", "ConnectTimeout", "ConnectTimeoutError", "ServiceRequestError"}
NO_ANSWER |= {"ReadTimeout", "ReadTimeoutError", "TransportError", "HTTPClientError"}
URL_CREDENTIALS = re.compile(r"://([^/:@]+):([^@]+)@")
# The part of a version after this mark may change although the content does not.
QUERY_MARK = " query "


class DownloadError(Exception):
    """An error whose message is shown to the user as it is."""

    def __init__(self, text: str, status_code: int = 0) -> None:
        super().__init__(text)
        self.status_code = status_code


class Unchanged(Exception):
    """The server still has the known version."""


@dataclasses.dataclass
class StoredVersion:
    """The version that the node has stored. `version` is empty if there is none."""

    version: str
    has_fallback: bool
    is_outdated: bool = False

    def compare(self, current: object) -> str:
        """Returns the server's version, or raises Unchanged if it equals the stored version."""
        version = str(current or "")
        if self.version and version == self.version:
            raise Unchanged
        ours, theirs = (text.partition(QUERY_MARK)[0] for text in (self.version, version))
        self.is_outdated = self.is_outdated or bool(ours and theirs and ours != theirs)
        return version


def save(chunks: Iterable[bytes], file: BinaryIO, stated_size: object) -> None:
    size = int(str(stated_size)) if str(stated_size).isdecimal() else None
    if size and size > LARGEST_BYTES:
        raise DownloadError(TOO_LARGE)
    file.writelines(chunks)
    if size and file.tell() < size:  # urllib3 1 does not check.
        raise DownloadError(f"the download was cut short, after {file.tell()} of {size} bytes")


def client(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DownloadError(
            f"the node's Python cannot import {module}: {error}\n"
            f"hint: run `pip install {package}` on every node; a runtime_env's pip cannot supply it"
        ) from None


def bucket_and_key(uri: str) -> tuple[str, str]:
    """The key is taken literally, including any '?', '#' or '%'."""
    bucket, _, key = uri.partition("://")[2].partition("/")
    if not bucket or not key:
        raise DownloadError("the URI must have the form SCHEME://BUCKET/PATH")
    return bucket, key


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def web_version(reply: Any) -> str:
    """Returns the version that the response's headers identify, or "".

    A validator is valid only for one URL, and a weak ETag does not identify bytes (RFC 9110, 8.8).
    """
    headers = reply.headers
    if not headers.get("ETag", "W/").startswith("W/"):
        validator = headers["ETag"]
    # A file that was modified in the current second may change again with the same Last-Modified.
    elif headers.get("Last-Modified") not in (None, headers.get("Date")):
        validator = f"{headers['Last-Modified']}; {headers.get('Content-Length')}"
    else:
        return ""
    if not reply.history:
        return str(validator)
    place, _, query = reply.url.partition("?")  # The query may be a signature, so it is hashed.
    return f"{validator} at {short_hash(place)}{QUERY_MARK}{short_hash(query)}"


def from_web(uri: str, file: BinaryIO, known: StoredVersion) -> str:
    headers = {
        "User-Agent": os.environ.get("RAY_RUNTIME_ENV_HTTP_USER_AGENT", "ray-runtime-env-curl/1.0"),
        "Accept-Encoding": "identity",
    }
    if token := os.environ.get("RAY_RUNTIME_ENV_BEARER_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    requests = client("requests", "requests")
    if known.version:
        # A signed URL refuses HEAD, and some servers never answer it. The GET then decides.
        with contextlib.suppress(requests.RequestException):
            reply = requests.head(
                uri, headers=headers, allow_redirects=True, timeout=CHECK_TIMEOUT_S / 2
            )
            known.compare(reply.ok and web_version(reply))
    can_do_without = known.has_fallback and not known.is_outdated
    timeout = CHECK_TIMEOUT_S * 2 if can_do_without else RAYS_TIMEOUT_S
    with requests.get(uri, headers=headers, stream=True, timeout=timeout) as reply:
        if not reply.ok:
            hint = "\nhint: set RAY_RUNTIME_ENV_BEARER_TOKEN on the node, or use a signed URL"
            raise DownloadError(
                f"the server answered {reply.status_code} {reply.reason}"
                + (hint if reply.status_code in (401, 403) else ""),
                reply.status_code,
            )
        version = known.compare(web_version(reply))
        size = None if "Content-Encoding" in reply.headers else reply.headers.get("Content-Length")
        save(reply.iter_content(2**20), file, size)
        return version


def from_s3(uri: str, file: BinaryIO, known: StoredVersion) -> str:
    """As in Ray, the URI may be s3://ID:SECRET@BUCKET/PATH?versionId=VERSION."""
    login = URL_CREDENTIALS.search(uri)
    bucket, key = bucket_and_key(URL_CREDENTIALS.sub("://", uri, count=1))
    key, _, version = key.partition("?versionId=")
    wanted = {"Bucket": bucket, "Key": key} | ({"VersionId": version} if version else {})
    session = client("boto3", "boto3").Session(*(login.groups() if login else ()))
    unsigned = client("botocore.config", "boto3").Config(
        signature_version=client("botocore", "boto3").UNSIGNED
    )
    s3 = session.client("s3", config=None if session.get_credentials() else unsigned)
    if known.version:
        known.compare(s3.head_object(**wanted).get("ETag"))
    reply = s3.get_object(**wanted)
    save(reply["Body"].iter_chunks(2**20), file, reply.get("ContentLength"))
    return str(reply.get("ETag", ""))


def from_google(uri: str, file: BinaryIO, known: StoredVersion) -> str:
    bucket, key = bucket_and_key(uri)
    storage = client("google.cloud.storage", "google-cloud-storage").Client()
    blob = storage.bucket(bucket).blob(key)
    if known.version:
        blob.reload(timeout=CHECK_TIMEOUT_S, retry=None)
        known.compare(blob.generation)
    blob.download_to_file(file)
    return str(blob.generation or "")


def blob_service(account: str, connection_string: str = "") -> Any:
    packages = "azure-storage-blob azure-identity"
    service = client("azure.storage.blob", packages).BlobServiceClient
    if connection_string:
        return service.from_connection_string(connection_string)
    credential = client("azure.identity", packages).DefaultAzureCredential()
    return service(f"https://{account}.blob.core.windows.net/", credential=credential)


def from_blob(service: Any, container: str, key: str, file: BinaryIO, known: StoredVersion) -> str:
    blob = service.get_blob_client(container, key)
    if known.version:
        known.compare(blob.get_blob_properties(retry_total=0).etag)
    stream = blob.download_blob()
    stream.readinto(file)
    return str(stream.properties.etag or "")


def from_azure(uri: str, file: BinaryIO, known: StoredVersion) -> str:
    if not (account := os.environ.get("AZURE_STORAGE_ACCOUNT")):
        raise DownloadError("the node has no AZURE_STORAGE_ACCOUNT\nhint: set it, or use abfss://")
    return from_blob(blob_service(account), *bucket_and_key(uri), file, known)


def from_data_lake(uri: str, file: BinaryIO, known: StoredVersion) -> str:
    place, key = bucket_and_key(uri)
    if not (match := re.fullmatch(r"([^@]+)@(\w+)(\.[\w.]+)?\.dfs\.core\.windows\.net", place)):
        raise DownloadError("the URI must end in CONTAINER@ACCOUNT.dfs.core.windows.net/PATH")
    # Ray's client for this scheme, adlfs, prefers a connection string to the default credential.
    service = blob_service(match[2], os.environ.get("AZURE_STORAGE_CONNECTION_STRING", ""))
    return from_blob(service, match[1], key, file, known)


SCHEMES: dict[str, Callable[[str, BinaryIO, StoredVersion], str]] = {
    "http": from_web,
    "https": from_web,
    "s3": from_s3,
    "gs": from_google,
    "azure": from_azure,
    "abfss": from_data_lake,
}


def is_unavailable(error: Any) -> bool:
    """Returns whether the server gave no answer, or said that it is busy or out of service."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # boto3's errors hold a dict.
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(response if response is not None else error, "status_code", None)
    is_busy = isinstance(status, int) and (status in (408, 429) or status >= 500)
    return is_busy or bool(kinds & NO_ANSWER and "SSLError" not in kinds)


def describe(error: Exception, uri: str) -> str:
    if isinstance(error, DownloadError):
        return str(error)
    if getattr(error, "errno", None) == errno.EFBIG:
        return TOO_LARGE
    # Clients quote parts of a URL without its scheme, so the agent could not redact them.
    text = re.sub(r"\?\S+", "?***", f"{type(error).__name__}: {error}")
    if "IncompleteRead" in text:
        text = f"the download was cut short: {text}"
    return text.replace(login[2], "***") if (login := URL_CREDENTIALS.search(uri)) else text


def main() -> None:
    uri = os.environ.pop("_RAYENV_URI")
    known = StoredVersion(sys.argv[2], sys.argv[3] == "fallback")
    if resource.getrlimit(resource.RLIMIT_FSIZE)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_FSIZE, (LARGEST_BYTES, LARGEST_BYTES))
    try:
        with open(sys.argv[1], "wb") as file, contextlib.redirect_stdout(sys.stderr):
            version = SCHEMES[uri.partition(":")[0].lower()](uri, file, known)
        print("saved", version, sep="\n")
    except Unchanged:
        print("unchanged")
    except Exception as error:
        otherwise = "unavailable" if is_unavailable(error) else "failed"
        print("outdated" if known.is_outdated else otherwise, describe(error, uri), sep="\n")


if __name__ == "__main__":
    main()
