"""Servers on loopback from which archives are fetched."""

import contextlib
import hashlib
import http.server
import socket
import ssl
import subprocess
import threading
import zlib

from support.common import COMMANDS, until

# The proxy answers requests for these hosts itself, and connects to nothing.
PROXIED = (
    "account.blob.core.windows.net",
    "s3-us-west-2.amazonaws.com",
    "ray-wheels.s3-us-west-2.amazonaws.com",
)


def make_certificate(folder, *hosts):
    """Returns the paths of a new self-signed certificate for loopback and `hosts`, and its key."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=ray"]
    names = "subjectAltName=IP:127.0.0.1" + "".join(f",DNS:{h}" for h in ("localhost", *hosts))
    request += ["-addext", names, "-keyout", key, "-out", certificate]
    subprocess.run(request, check=True, capture_output=True)
    return certificate, key


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        with contextlib.suppress(OSError), self.server.secure(self.connection) as inner:
            Handler(inner, self.client_address, self.server)

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        is_get = self.command == "GET"
        seen = (self.path, self.headers)
        is_check = not is_get or "If-None-Match" in self.headers
        (self.server.checks if is_check else self.server.requests).append(seen)
        path = self.path.partition("?")[0]
        body = self.server.files.get(
            path, self.server.files.get("*" + path[path.rfind(".") :], 404)
        )
        body = body() if callable(body) else body
        status, headers = 200, {}
        if self.server.sign_in not in (None, self.headers["Authorization"]):
            body = 401
        if isinstance(body, int):
            status, body = body, b""
        elif isinstance(body, str):
            status, headers, body = 302, {"Location": body}, b""
        elif "x-ms-range" in self.headers:
            status = 206
            headers = {"Content-Range": f"bytes 0-{len(body) - 1}/{len(body)}"}
            headers["x-ms-blob-type"] = "BlockBlob"
        if status < 300 and self.server.has_etags:
            headers["ETag"] = self.server.fixed_etag or f'"{zlib.crc32(body)}"'
            headers["x-goog-generation"] = zlib.crc32(body)
            if self.headers["If-None-Match"] == headers["ETag"]:
                status, body = 304, b""
        if is_get and is_check and status != 304:
            self.server.requests.append(seen)
        if path.endswith("/"):
            headers["Content-Type"] = "text/html"
        self.send_response(status)
        self.close_connection |= bool(self.server.stated_size or self.server.sent_bytes)
        headers["Content-Length"] = self.server.stated_size or len(body)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(body[: self.server.sent_bytes] if is_get else b"")


class WebServer(http.server.ThreadingHTTPServer):
    """HTTP, HTTPS and a proxy, on one port.

    `files` maps a path, or "*.suffix", to bytes, a status, a redirect's target, or a function.
    """

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {}
        self.requests = []
        self.checks = []  # Requests that only ask whether a file has changed.
        self.has_etags = True
        self.fixed_etag = None  # If set, every file has this ETag instead of its checksum.
        self.stated_size = None  # If set, the Content-Length to send instead of the true size.
        self.sent_bytes = None  # If set, the server hangs up after this many bytes of a body.
        self.sign_in = None  # If set, the Authorization header that the server requires.
        self.certificate, key = make_certificate(folder, *PROXIED)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(self.certificate, key)
        self.http, self.https = (f"{s}://127.0.0.1:{self.server_port}" for s in ("http", "https"))
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def publish(self, *paths):
        """Serves packages as an index at /simple, and returns its URL."""
        for path in paths:
            page = f"/simple/{path.name.split('-')[0].lower().replace('_', '-')}/"
            link = f"/files/{path.name}#sha256={hashlib.sha256(path.read_bytes()).hexdigest()}"
            self.files[f"/files/{path.name}"] = path.read_bytes()
            self.files[page] = (
                self.files.get(page, b"") + f'<a href="{link}">{path.name}</a>'.encode()
            )
        return f"{self.http}/simple"

    def downloads(self):
        return sorted(path[7:] for path, _ in self.requests if path.startswith("/files/"))

    def secure(self, connection):
        return self.context.wrap_socket(connection, server_side=True)

    def finish_request(self, request, address):
        if request.recv(1, socket.MSG_PEEK) != b"\x16":  # The first byte of a TLS handshake.
            return super().finish_request(request, address)
        with contextlib.suppress(OSError), self.secure(request) as inner:
            super().finish_request(inner, address)

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def s3_server(objects, public=(), replaced=()):
    """Runs moto with the bucket "bucket", and yields the variables that point a client at moto.

    Each object whose key is in the dict `replaced` is overwritten with a second version, and
    `replaced[key]` is set to the id of the first version.
    """
    import boto3

    port = free_port()
    command = [COMMANDS.parents[1] / "venv/bin/moto_server", "-H", "127.0.0.1", "-p", str(port)]
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as moto:
        try:
            until(lambda: is_listening(port))
            session = boto3.Session("id", "secret", region_name="us-east-1")
            s3 = session.client("s3", endpoint_url=variables["AWS_ENDPOINT_URL"])
            s3.create_bucket(Bucket="bucket")
            s3.put_bucket_versioning(Bucket="bucket", VersioningConfiguration={"Status": "Enabled"})
            for key, body in objects.items():
                access = "public-read" if key in public else "private"
                put = s3.put_object(Bucket="bucket", Key=key, Body=body, ACL=access)
                if key in replaced:
                    replaced[key] = put["VersionId"]
                    s3.put_object(Bucket="bucket", Key=key, Body=b"a later version")
            yield variables
        finally:
            moto.kill()
