"""Checks replies against the REST catalog's OpenAPI document.

Apache Polaris's client is generated from it, so its operations always serve as the judge. If
ICEBERG_REST_OPENAPI names a copy of rest-catalog-open-api.yaml, the document itself judges too.
"""

import os
import re
from functools import cache
from pathlib import Path

import yaml
from apache_polaris.sdk.catalog import models
from jsonschema import Draft202012Validator

NAMESPACE = "/v1/{prefix}/namespaces/{namespace}"
TABLE = NAMESPACE + "/tables/{table}"
#: The model of each operation's 200.
MODELS = {
    ("GET", "/v1/config"): "CatalogConfig",
    ("POST", "/v1/oauth/tokens"): "OAuthTokenResponse",
    ("GET", "/v1/{prefix}/namespaces"): "ListNamespacesResponse",
    ("POST", "/v1/{prefix}/namespaces"): "CreateNamespaceResponse",
    ("GET", NAMESPACE): "GetNamespaceResponse",
    ("POST", NAMESPACE + "/properties"): "UpdateNamespacePropertiesResponse",
    ("POST", NAMESPACE + "/register"): "LoadTableResult",
    ("GET", NAMESPACE + "/tables"): "ListTablesResponse",
    ("POST", NAMESPACE + "/tables"): "LoadTableResult",
    ("GET", TABLE): "LoadTableResult",
    ("POST", TABLE): "CommitTableResponse",
    ("GET", TABLE + "/credentials"): "LoadCredentialsResponse",
    ("POST", TABLE + "/unregister"): "CommitTableResponse",
    ("GET", NAMESPACE + "/views"): "ListTablesResponse",
    ("POST", NAMESPACE + "/views"): "LoadViewResult",
    ("GET", NAMESPACE + "/views/{view}"): "LoadViewResult",
    ("POST", NAMESPACE + "/views/{view}"): "LoadViewResult",
}
#: What HTTP itself says of a request: it has no such method, or is too large.
GENERIC_STATUSES = (405, 413)


def matches(template, path):
    return re.fullmatch(re.sub(r"\{[\w-]+\}", "[^/]+", template), path)


def check_reply(reply):
    method, path = reply.request.method, reply.request.url.raw_path.decode().partition("?")[0]
    has_body = method != "HEAD" and reply.status_code not in (204, 304)
    assert bool(reply.content) == has_body
    if has_body and reply.is_success:
        (name,) = [
            n for (m, template), n in MODELS.items() if m == method and matches(template, path)
        ]
        getattr(models, name).from_dict(reply.json())
    elif has_body and path == "/v1/oauth/tokens":
        models.OAuthError.from_dict(reply.json())
    elif has_body:
        assert models.IcebergErrorResponse.from_dict(reply.json()).error.code == reply.status_code
    if "ICEBERG_REST_OPENAPI" in os.environ and reply.status_code not in GENERIC_STATUSES:
        check_against_document(method.lower(), path, reply)


def as_json_schema(node):
    """The document says "nullable" as OpenAPI 3.0 did."""
    if isinstance(node, list):
        return [as_json_schema(item) for item in node]
    if not isinstance(node, dict):
        return node
    converted = {str(key): as_json_schema(value) for key, value in node.items()}
    return {"anyOf": [converted, {"type": "null"}]} if node.get("nullable") is True else converted


@cache
def document():
    return as_json_schema(yaml.safe_load(Path(os.environ["ICEBERG_REST_OPENAPI"]).read_text()))


def check_against_document(method, path, reply):
    found = [each for template, each in document()["paths"].items() if matches(template, path)]
    if not found:
        assert reply.status_code == 404
        return
    responses, status = found[0][method]["responses"], str(reply.status_code)
    described = responses.get(status) or responses[f"{status[0]}XX"]
    if "$ref" in described:
        described = document()["components"]["responses"][described["$ref"].rpartition("/")[2]]
    if reply.content:
        schema = described["content"][reply.headers["content-type"]]["schema"]
        Draft202012Validator(schema | {"components": document()["components"]}).validate(
            reply.json()
        )
