"""An S3 server in memory that keeps those of Amazon's rules which MinIO lacks."""

import re
import socket
import time
from collections import deque
from contextlib import ExitStack
from hashlib import md5
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.sax.saxutils import escape

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from support.peers.clouds import MINIO_KEYS
from support.peers.web import web_server

#: Google speaks the same protocol, with a token in place of a signature.
GOOGLE_TOKEN = "my-token"
_MODIFIED = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
_PAGE = 3
_WRONG_SCOPE = 400, "AuthorizationHeaderMalformed"


def _signature(exchange, region):
    names = re.search(r"SignedHeaders=([^,]+)", exchange.headers["Authorization"])[1].split(";")
    target = urlsplit(exchange.path)._replace(scheme="http", netloc=exchange.headers["Host"])
    headers = {name: exchange.headers[name] for name in names}
    request = AWSRequest(exchange.command, target.geturl(), headers)
    request.context["timestamp"] = exchange.headers["X-Amz-Date"]
    signer = S3SigV4Auth(Credentials(*MINIO_KEYS.values()), "s3", region)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    return signer.signature(text, request)


class StrictS3(ExitStack):
    """Its one bucket is "strict". Its listings have three keys to a page."""

    def __init__(self, region="us-east-1", *, requester_pays=False, kms_key=None):
        super().__init__()
        self.region, self.requester_pays, self.kms_key = region, requester_pays, kms_key
        self.objects, self._parts = {}, {}
        #: Until then, every request is told to slow down.
        self.busy_until = 0
        #: For each of the next requests, whether it is told so.
        self.busy_next = deque()
        self.server = self.enter_context(web_server(self._answer))
        self.server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        self.options = {"endpoint": self.server.url, "region": "us-east-1", **MINIO_KEYS}

    def _answer(self, exchange):
        target = urlsplit(exchange.path)
        key = unquote(target.path).removeprefix("/strict").removeprefix("/")
        query = dict(parse_qsl(target.query, keep_blank_values=True))
        status, body, headers = self._refusal(exchange, query) or self._serve(exchange, key, query)
        headers |= {"x-amz-bucket-region": self.region, "Content-Length": len(body)}
        exchange.reply(status, b"" if exchange.command == "HEAD" else body, headers)

    def _refusal(self, exchange, query):
        headers = exchange.headers
        scope = re.search(r"Credential=\w+/\d+/([\w-]+)/", headers.get("Authorization", ""))
        creates = "uploads" in query or (exchange.command == "PUT" and "uploadId" not in query)
        key_id = headers.get("x-amz-server-side-encryption-aws-kms-key-id")
        encryption = headers.get("x-amz-server-side-encryption"), key_id
        if time.monotonic() < self.busy_until or (self.busy_next and self.busy_next.popleft()):
            return self._error(503, "SlowDown")
        if scope and scope[1] != self.region:
            moved = exchange.command in ("GET", "HEAD")
            return self._error(*(301, "PermanentRedirect") if moved else _WRONG_SCOPE)
        if headers.get("Authorization") == f"Bearer {GOOGLE_TOKEN}":
            return None
        if not scope or not headers["Authorization"].endswith(_signature(exchange, self.region)):
            return self._error(403, "SignatureDoesNotMatch")
        if self.requester_pays and headers.get("x-amz-request-payer") != "requester":
            return self._error(403, "AccessDenied")
        if self.kms_key and creates and encryption != ("aws:kms", self.kms_key):
            return self._error(403, "AccessDenied")
        return self._error(400, "InvalidArgument") if any(encryption) and not creates else None

    def _error(self, status, code):
        return status, f"<Error><Code>{code}</Code></Error>".encode(), {}

    def _serve(self, exchange, key, query):
        if "list-type" in query:
            return 200, self._listing(query).encode(), {}
        if "delete" in query:
            keys = re.findall("<Key>(.*?)</Key>", exchange.body.decode())
            self.objects = {name: data for name, data in self.objects.items() if name not in keys}
            deleted = "".join(f"<Deleted><Key>{name}</Key></Deleted>" for name in keys)
            return 200, f"<DeleteResult>{deleted}</DeleteResult>".encode(), {}
        if exchange.command in ("PUT", "POST"):
            return 200, self._write(exchange, key, query), {"ETag": '"written"'}
        if exchange.command == "DELETE":
            self.objects.pop(key, None)
            return 204, b"", {}
        if key not in self.objects:
            return self._error(404, "NoSuchKey") if key else (200, b"", {})
        data = self.objects[key]
        headers = _MODIFIED | {"ETag": f'"{md5(data).hexdigest()}"'}
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d+)", exchange.headers.get("Range", ""))):
            return 200, data, headers
        first, last = int(span[1]), min(int(span[2]), len(data) - 1)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
        return 206, data[first : last + 1], headers

    def _write(self, exchange, key, query):
        if "uploads" in query:
            self._parts[key] = {}
            return b"<R><UploadId>1</UploadId></R>"
        if "partNumber" in query:
            self._parts[key][int(query["partNumber"])] = exchange.body
        elif "uploadId" in query:
            self.objects[key] = b"".join(part for _, part in sorted(self._parts.pop(key).items()))
            return b"<R><ETag>whole</ETag></R>"
        else:
            self.objects[key] = exchange.body
        return b""

    def _listing(self, query):
        prefix, after = query.get("prefix", ""), query.get("continuation-token", "")
        keys = sorted(key for key in self.objects if key.startswith(prefix) and key > after)
        keys = [key for key in keys if query.get("delimiter", "\0") not in key[len(prefix) :]]
        is_encoded = query.get("encoding-type") == "url"
        text = "<EncodingType>url</EncodingType>" * is_encoded + "".join(
            f"<Contents><Key>{quote(key) if is_encoded else escape(key)}</Key>"
            f"<Size>{len(self.objects[key])}</Size><ETag>{md5(self.objects[key]).hexdigest()}</ETag>"
            "<LastModified>2024-01-01T00:00:00.000Z</LastModified></Contents>"
            for key in keys[:_PAGE]
        )
        if len(keys) > _PAGE:
            text += "<IsTruncated>true</IsTruncated>"
            text += f"<NextContinuationToken>{escape(keys[_PAGE - 1])}</NextContinuationToken>"
        return f"<ListBucketResult>{text}</ListBucketResult>"
