"""One double for the hosted catalogs. pyiceberg keeps its tables, and `Rules` make it a service."""

import json
import re
import threading
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import parse_qsl, unquote, urlsplit

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt
from pyiceberg.catalog.rest import CreateTableRequest
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.io import load_file_io
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.table import CommitTableRequest, StaticTable
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata

from support.peers.clouds import MINIO_KEYS
from support.peers.web import web_server

KEYS = Credentials(*MINIO_KEYS.values())
CLIENT = {"client_id": "my-id", "client_secret": "my-secret"}


@dataclass
class Rules:
    #: Of the catalog, before /v1.
    path: str = ""
    prefix: str = ""
    #: Where /v1/config sends the client for everything else.
    moved_to: str | None = None
    #: "none", "bearer", "oauth", "google", or the service that a SigV4 signature names.
    login: str = "none"
    token_path: str = "/v1/oauth/tokens"
    form: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    separator: str = "\x1f"
    is_nested: bool = True
    #: "optional", "required" or "refused".
    location: str = "optional"
    #: The one value of purgeRequested that it takes.
    purge: str | None = None
    #: "own", "keys" or "signing".
    storage: str = "own"
    #: Whether commits and signatures take the table's own token.
    has_table_tokens: bool = False
    #: Whether data files must be at write.data.path, and position deletes are refused.
    is_delta_inside: bool = False
    #: Whether its bucket can be listed and deleted from.
    is_plain_bucket: bool = True


SERVICES = {
    "s3tables": Rules(
        "/iceberg",
        "arn%3Aaws%3As3tables%3Aus-east-1%3A111122223333%3Abucket%2Fanalytics",
        login="s3tables",
        is_nested=False,
        location="refused",
        purge="true",
        is_plain_bucket=False,
    ),
    "glue": Rules(
        "/iceberg",
        "catalogs/111122223333",
        login="glue",
        is_nested=False,
        location="required",
        purge="false",
    ),
    "horizon": Rules(
        "/polaris/api/catalog",
        "ANALYTICS",
        login="oauth",
        token_path="/polaris/api/catalog/v1/oauth/tokens",
        form={"client_secret": "my-secret", "scope": "session:role:ENGINEER"},
        is_nested=False,
        location="refused",
        storage="keys",
    ),
    "polaris": Rules(
        "/api/catalog",
        "analytics",
        login="oauth",
        token_path="/api/catalog/v1/oauth/tokens",
        form=CLIENT | {"scope": "PRINCIPAL_ROLE:ALL"},
        headers={"Polaris-Realm": "POLARIS"},
        purge="false",
        storage="keys",
    ),
    "biglake": Rules(
        "/iceberg/v1/restcatalog",
        "projects/1234/catalogs/bucket",
        login="google",
        token_path="/token",
        headers={"x-goog-user-project": "my-project"},
    ),
    "unity": Rules(
        "/api/2.1/unity-catalog/iceberg-rest",
        "catalogs/analytics",
        login="oauth",
        token_path="/oidc/v1/token",
        form=CLIENT | {"scope": "all-apis"},
        is_nested=False,
        storage="keys",
        is_delta_inside=True,
    ),
    "r2": Rules("/myaccount/analytics", "0196f940", login="bearer", storage="keys"),
    "lakekeeper": Rules(
        "/catalog",
        "0196f941",
        login="oauth",
        token_path="/realms/lake/protocol/openid-connect/token",
        form=CLIENT | {"scope": "lakekeeper"},
        storage="signing",
    ),
    "nessie": Rules("/iceberg/main", "main%7Canalytics", moved_to="/iceberg", storage="signing"),
}


class Refusal(Exception):
    pass


def require(condition, status, message):
    if not condition:
        raise Refusal(status, message)


@cache
def _google_key():
    return rsa.generate_private_key(65537, 2048)


class Service:
    def __init__(self, rules, minio):
        self.rules, self.minio, self.warehouse = rules, minio, minio.location()
        self.namespaces, self.tables, self.tokens = {}, {}, ["my-token"]
        #: What each load adds to "config".
        self.config = {}
        self.url = None
        self._lock = threading.Lock()

    def google_key(self):
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        key = _google_key().private_bytes(*form, serialization.NoEncryption()).decode()
        account = {"client_email": "lake@example.com", "token_uri": f"{self.url}/token"}
        return json.dumps({"type": "service_account", "private_key": key, **account})

    def table(self, namespace, name):
        """As pyiceberg reads it."""
        metadata = self.tables[(namespace,), name]
        io = load_file_io({"s3.endpoint": self.minio.endpoint, "s3.region": "us-east-1"}, "s3://")
        return StaticTable((namespace, name), metadata, "", io, None)

    def answer(self, exchange):
        try:
            with self._lock:
                status, reply = 200, self._route(exchange)
        except Refusal as refusal:
            status, message = refusal.args
            reply = {"error": {"message": message, "type": "Refusal", "code": status}}
        exchange.reply(status, json.dumps(reply).encode())

    def _route(self, exchange):
        rules, url = self.rules, urlsplit(exchange.path)
        query = dict(parse_qsl(url.query))
        if url.path == rules.token_path and rules.login == "google":
            return self._google_token(dict(parse_qsl(exchange.body.decode())))
        for name, value in rules.headers.items():
            require(exchange.headers[name] == value, 403, f"{name} is missing")
        if url.path == rules.token_path:
            form = dict(parse_qsl(exchange.body.decode(), keep_blank_values=True))
            require(form == rules.form | {"grant_type": "client_credentials"}, 401, "bad client")
            return self._new_token()
        is_for_table = exchange.command == "POST" and re.search("/tables/|/sign$", url.path)
        if rules.has_table_tokens and is_for_table:
            require(exchange.headers["Authorization"] == "Bearer of-a-table", 403, "wrong token")
        else:
            self._check_login(exchange)
        if url.path == f"{rules.path}/v1/config":
            overrides = {"prefix": rules.prefix}
            overrides |= {"uri": self.url + rules.moved_to} if rules.moved_to else {}
            overrides |= {"namespace-separator": "%2C"} if rules.separator == "," else {}
            return {"defaults": {}, "overrides": overrides}
        root = f"{rules.moved_to or rules.path}/v1/{rules.prefix}".rstrip("/") + "/"
        require(url.path.startswith(root), 404, "no such route")
        body = json.loads(exchange.body or "{}")
        match exchange.command, *map(unquote, url.path.removeprefix(root).split("/")):
            case "POST", "sign":
                return self._sign(body)
            case "GET", "namespaces":
                parent = self._levels(query["parent"]) if "parent" in query else ()
                require(rules.is_nested or not parent, 400, "multipart namespaces")
                return {"namespaces": [each for each in self.namespaces if each[:-1] == parent]}
            case "POST", "namespaces":
                levels = self._levels(rules.separator.join(body["namespace"]))
                require(levels not in self.namespaces, 409, "it exists")
                self.namespaces[levels] = body["properties"]
                return body
            case method, "namespaces", namespace, *rest:
                require((levels := self._levels(namespace)) in self.namespaces, 404, "no namespace")
                return self._in_namespace(exchange, levels, (method, *rest), query, body)
        raise Refusal(404, "no such route")

    def _in_namespace(self, exchange, levels, route, query, body):
        match route:
            case ("GET",):
                return {"namespace": levels, "properties": self.namespaces[levels]}
            case "GET", "tables":
                return {"identifiers": [{"name": name} for at, name in self.tables if at == levels]}
            case "POST", "tables":
                return self._loaded(self._create(levels, body), exchange)
        key = levels, route[2]
        require(key in self.tables, 404, "no table")
        if route[0] == "DELETE":
            allowed = self.rules.purge or query["purgeRequested"]
            require(query["purgeRequested"] == allowed, 400, f"purgeRequested must be {allowed}")
            del self.tables[key]
            return {}
        if route[0] == "POST":
            self._commit(key, CommitTableRequest.model_validate(body))
        return self._loaded(key, exchange)

    def _levels(self, namespace):
        levels = tuple(namespace.split(self.rules.separator))
        require(self.rules.is_nested or len(levels) == 1, 400, "multipart namespaces")
        return levels

    def _new_token(self):
        self.tokens[:] = [uuid.uuid4().hex]
        return {"access_token": self.tokens[0], "token_type": "bearer", "expires_in": 3600}

    def _google_token(self, form):
        shape = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        claims = jwt.decode(form["assertion"], _google_key().public_key().public_bytes(*shape))
        require(claims["scope"].endswith("/cloud-platform"), 400, "invalid_scope")
        return self._new_token()

    def _check_login(self, exchange):
        given = exchange.headers["Authorization"] or ""
        if self.rules.login in ("bearer", "oauth", "google"):
            require(given.removeprefix("Bearer ") in self.tokens, 401, "not logged in")
        elif self.rules.login != "none":
            names = re.search("SignedHeaders=([^,]*)", given)[1].split(";")
            headers = {name: exchange.headers[name] for name in names}
            request = AWSRequest(exchange.command, self.url + exchange.path, headers, exchange.body)
            request.context["timestamp"] = exchange.headers["X-Amz-Date"]
            signer = SigV4Auth(KEYS, self.rules.login, "us-east-1")
            text = signer.string_to_sign(request, signer.canonical_request(request))
            require(given.endswith(signer.signature(text, request)), 403, "wrong signature")

    def _create(self, levels, body):
        rules, location = self.rules, body.get("location")
        require(body.get("stage-create") is False, 400, "stage-create must be false")
        require(location or rules.location != "required", 400, "Location cannot be null")
        require(not location or rules.location != "refused", 400, "location is not allowed")
        require((key := (levels, body["name"])) not in self.tables, 409, "it exists")
        unset = dict.fromkeys(("location", "partition-spec", "write-order"))
        request = CreateTableRequest.model_validate(unset | body)
        location = location or f"{self.warehouse}/{uuid.uuid4().hex}"
        properties = dict(request.properties)
        if rules.is_delta_inside:
            properties["write.data.path"], location = f"{location}/", f"{location}/_iceberg"
        self.tables[key] = new_table_metadata(
            request.table_schema,
            request.partition_spec or UNPARTITIONED_PARTITION_SPEC,
            request.write_order or UNSORTED_SORT_ORDER,
            location,
            properties,
        )
        return key

    def _commit(self, key, request):
        before = self.tables[key]
        try:
            for requirement in request.requirements:
                requirement.validate(before)
        except CommitFailedException as error:
            raise Refusal(409, str(error)) from None
        self.tables[key] = after = update_table_metadata(before, request.updates)
        if self.rules.is_delta_inside and after.current_snapshot():
            files = self.table(*key[0], key[1]).inspect.files().to_pylist()
            folders = {file["file_path"].rpartition("/")[0] + "/" for file in files}
            has_deletes = any(file["content"] for file in files)
            if has_deletes or folders - {after.properties["write.data.path"]}:
                self.tables[key] = before
                raise Refusal(500, "Could not process table operation")

    def _loaded(self, key, exchange):
        metadata, rules = self.tables[key], self.rules
        asked = exchange.headers["X-Iceberg-Access-Delegation"]
        require(asked in (None, "vended-credentials") or rules.storage == "signing", 400, "mode")
        config = self.config | ({"token": "of-a-table"} if rules.has_table_tokens else {})
        if rules.storage != "own":
            config |= {"s3.endpoint": self.minio.endpoint, "s3.path-style-access": "true"}
        if (rules.storage, asked) == ("keys", "vended-credentials"):
            config |= {f"s3.{name.replace('_', '-')}": key for name, key in MINIO_KEYS.items()}
            config["s3.session-token-expires-at-ms"] = str(int(time.time() + 3600) * 1000)
        if (rules.storage, asked) == ("signing", "remote-signing"):
            config |= {"s3.remote-signing-enabled": "true", "s3.region": "us-east-1"}
            config["s3.signer.endpoint"] = f"v1/{rules.prefix}/sign".replace("//", "/")
        return {
            "metadata-location": f"{metadata.location}/metadata/{metadata.last_updated_ms}.json",
            "metadata": json.loads(metadata.model_dump_json()),
            "config": config,
        }

    def _sign(self, body):
        folders = [each.location.removeprefix("s3:/") for each in self.tables.values()]
        place = unquote(body["uri"]) + (body.get("body") or "").replace("<Key>", "/lake/")
        require(any(folder in place for folder in folders), 403, "not a table's file")
        headers = {name: ", ".join(values) for name, values in body["headers"].items()}
        request = AWSRequest(body["method"], body["uri"], headers)
        signer = S3SigV4Auth(KEYS, "s3", body["region"])
        signer.payload = lambda _: "UNSIGNED-PAYLOAD"
        signer.add_auth(request)
        return {"uri": body["uri"], "headers": {k: [v] for k, v in request.headers.items()}}

    def bucket(self, exchange):
        is_plain = exchange.command != "DELETE" and not re.search(
            "[?&](delete|list-type)", exchange.path
        )
        if is_plain:
            return exchange.reply(*exchange.forward(self.minio.endpoint))
        return exchange.reply(403, b"<Error><Code>AccessDenied</Code></Error>")


@contextmanager
def service(db, minio, rules):
    """The database's own keys for the files are right only if the rules say "own"."""
    double = Service(rules, minio)
    with web_server(double.answer) as server, web_server(double.bucket) as bucket:
        double.url, double.server = server.url, server
        keys = MINIO_KEYS.values() if rules.storage == "own" else ("wrong", "wrong")
        endpoint = minio.endpoint if rules.is_plain_bucket else bucket.url
        db.execute("SELECT lake.allow_url(%s)", [server.url])
        sql = "SELECT lake.set_credentials(%s, %s, %s, endpoint => %s)"
        db.execute(sql, [double.warehouse, *keys, endpoint])
        try:
            yield double
        finally:
            db.execute("SELECT lake.disallow_url(%s)", [server.url])
            db.execute("SELECT lake.drop_credentials(%s)", [double.warehouse])


@contextmanager
def plain_service(db, minio, **rules):
    """The server `far` leads to it."""
    with service(db, minio, Rules(**rules)) as double:
        db.execute(
            f"""CREATE SERVER far TYPE 'rest' FOREIGN DATA WRAPPER iceberg_catalog
                OPTIONS (rest_endpoint '{double.url}', enable_vended_credentials 'true')"""
        )
        yield double
