"""Downloads one URI for the agent: _RAYENV_URI=URI python _download.py FILE KNOWN_VERSION.

It prints a word and then, on the next line, more: `saved` and the server's name for that version,
`unchanged`, or `unreachable` or `failed` and the cause. Each vendor's own client signs in.
"""

from __future__ import annotations

import contextlib
import errno
import importlib
import os
import re
import resource
import sys
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

PATIENCE_S = 60
CHECK_PATIENCE_S = 10
LARGEST_BYTES = 128 * 2**30
TOO_LARGE = "it is larger than the limit of 128GiB\nhint: have the job read large data from storage"
# The clients' names for a server that gave no answer.
NO_ANSWER = {"ConnectionError", "ConnectTimeout", "ConnectTimeoutError", "ServiceRequestError"}
NO_ANSWER |= {"ReadTimeout", "ReadTimeoutError", "TransportError"}
SIGN_IN = re.compile(r"://([^/:@]+):([^@]+)@")


class DownloadError(Exception):
    """Its text is all that the user needs."""


class Unchanged(Exception):
    """The server still has the known version."""


def unless_known(version: object, known: str) -> str:
    if known and str(version) == known:
        raise Unchanged
    return str(version or "")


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
            f"hint: run `pip install {package}` on every node; a runtime_env's pip is too late"
        ) from None


def bucket_and_key(uri: str) -> tuple[str, str]:
    """A key is taken as it is written, with any '?', '#' or '%'."""
    bucket, _, key = uri.partition("://")[2].partition("/")
    if not bucket or not key:
        raise DownloadError("it must have the form SCHEME://BUCKET/PATH")
    return bucket, key


def web_version(headers: Any) -> str:
    if "ETag" in headers:
        return str(headers["ETag"])
    # A file that was written in this very second may be written again in it.
    if headers.get("Last-Modified") in (None, headers.get("Date")):
        return ""
    return f"{headers['Last-Modified']}; {headers.get('Content-Length')}"


def from_web(uri: str, file: BinaryIO, known: str) -> str:
    headers = {
        "User-Agent": os.environ.get("RAY_RUNTIME_ENV_HTTP_USER_AGENT", "ray-runtime-env-curl/1.0"),
        "Accept-Encoding": "identity",
    }
    if token := os.environ.get("RAY_RUNTIME_ENV_BEARER_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    requests = client("requests", "requests")
    if known:
        reply = requests.head(uri, headers=headers, allow_redirects=True, timeout=CHECK_PATIENCE_S)
        unless_known(reply.ok and web_version(reply.headers), known)
    with requests.get(uri, headers=headers, stream=True, timeout=PATIENCE_S) as reply:
        if not reply.ok:
            hint = "\nhint: set RAY_RUNTIME_ENV_BEARER_TOKEN on the node, or use a signed URL"
            raise DownloadError(
                f"the server answered {reply.status_code} {reply.reason}"
                + (hint if reply.status_code in (401, 403) else "")
            )
        version = unless_known(web_version(reply.headers), known)  # A signed URL refuses HEAD.
        size = None if "Content-Encoding" in reply.headers else reply.headers.get("Content-Length")
        save(reply.iter_content(2**20), file, size)
        return version


def from_s3(uri: str, file: BinaryIO, known: str) -> str:
    """As in Ray, it may be s3://ID:SECRET@BUCKET/PATH?versionId=VERSION."""
    sign_in = SIGN_IN.search(uri)
    bucket, key = bucket_and_key(SIGN_IN.sub("://", uri, count=1))
    key, _, version = key.partition("?versionId=")
    wanted = {"Bucket": bucket, "Key": key} | ({"VersionId": version} if version else {})
    session = client("boto3", "boto3").Session(*(sign_in.groups() if sign_in else ()))
    unsigned = client("botocore.config", "boto3").Config(
        signature_version=client("botocore", "boto3").UNSIGNED
    )
    s3 = session.client("s3", config=None if session.get_credentials() else unsigned)
    if known:
        unless_known(s3.head_object(**wanted).get("ETag"), known)
    reply = s3.get_object(**wanted)
    save(reply["Body"].iter_chunks(2**20), file, reply.get("ContentLength"))
    return str(reply.get("ETag", ""))


def from_google(uri: str, file: BinaryIO, known: str) -> str:
    bucket, key = bucket_and_key(uri)
    storage = client("google.cloud.storage", "google-cloud-storage").Client()
    blob = storage.bucket(bucket).blob(key)
    if known:
        blob.reload(timeout=CHECK_PATIENCE_S, retry=None)
        unless_known(blob.generation, known)
    blob.download_to_file(file)
    return str(blob.generation or "")


def from_blob(account: str, container: str, key: str, file: BinaryIO, known: str) -> str:
    packages = "azure-storage-blob azure-identity"
    service = client("azure.storage.blob", packages).BlobServiceClient(
        f"https://{account}.blob.core.windows.net/",
        credential=client("azure.identity", packages).DefaultAzureCredential(),
    )
    blob = service.get_blob_client(container, key)
    if known:
        unless_known(blob.get_blob_properties(retry_total=0).etag, known)
    stream = blob.download_blob()
    stream.readinto(file)
    return str(stream.properties.etag or "")


def from_azure(uri: str, file: BinaryIO, known: str) -> str:
    if not (account := os.environ.get("AZURE_STORAGE_ACCOUNT")):
        raise DownloadError("the node has no AZURE_STORAGE_ACCOUNT\nhint: set it, or use abfss://")
    return from_blob(account, *bucket_and_key(uri), file, known)


def from_data_lake(uri: str, file: BinaryIO, known: str) -> str:
    place, key = bucket_and_key(uri)
    if not (match := re.fullmatch(r"([^@]+)@(\w+)(\.[\w.]+)?\.dfs\.core\.windows\.net", place)):
        raise DownloadError("after the scheme it needs CONTAINER@ACCOUNT.dfs.core.windows.net/PATH")
    return from_blob(match[2], match[1], key, file, known)


SCHEMES: dict[str, Callable[[str, BinaryIO, str], str]] = {
    "http": from_web,
    "https": from_web,
    "s3": from_s3,
    "gs": from_google,
    "azure": from_azure,
    "abfss": from_data_lake,
}


def main() -> None:
    uri = os.environ.pop("_RAYENV_URI")
    if resource.getrlimit(resource.RLIMIT_FSIZE)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_FSIZE, (LARGEST_BYTES, LARGEST_BYTES))
    try:
        with open(sys.argv[1], "wb") as file, contextlib.redirect_stdout(sys.stderr):
            version = SCHEMES[uri.partition(":")[0].lower()](uri, file, sys.argv[2])
        print("saved", version, sep="\n")
    except Unchanged:
        print("unchanged")
    except DownloadError as error:
        print("failed", error, sep="\n")
    except Exception as error:
        # Clients quote parts of a URL without the scheme by which the agent would know them.
        text = re.sub(r"\?\S+", "?***", f"{type(error).__name__}: {error}")
        if "IncompleteRead" in text:
            text = f"the download was cut short: {text}"
        if getattr(error, "errno", None) == errno.EFBIG:
            text = TOO_LARGE
        kinds = {kind.__name__ for kind in type(error).__mro__}
        print("unreachable" if kinds & NO_ANSWER and "SSLError" not in kinds else "failed")
        print(text.replace(sign_in[2], "***") if (sign_in := SIGN_IN.search(uri)) else text)


if __name__ == "__main__":
    main()
