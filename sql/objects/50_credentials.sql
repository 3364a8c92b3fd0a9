-- The setting keeps a call that fails, secrets and all, out of the server log.
CREATE FUNCTION lake.set_credentials(
    prefix text,
    access_key_id text = NULL, secret_access_key text = NULL, session_token text = NULL,
    endpoint text = NULL, region text = NULL, url_style text = NULL,
    role_arn text = NULL, external_id text = NULL, sts_endpoint text = NULL,
    service_account_key text = NULL, token text = NULL,
    account_name text = NULL, account_key text = NULL, sas_token text = NULL,
    tenant_id text = NULL, client_id text = NULL, client_secret text = NULL,
    anonymous boolean = NULL,
    sse text = NULL, sse_key text = NULL, requester_pays boolean = NULL, account_id text = NULL
) RETURNS void LANGUAGE c SET log_min_error_statement = panic AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake.drop_credentials(prefix text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake.credentials() RETURNS TABLE (prefix text, options jsonb)
LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake.allow_url(prefix text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake.disallow_url(prefix text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake.allowed_urls() RETURNS TABLE (prefix text)
LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';

REVOKE ALL ON FUNCTION lake.set_credentials FROM PUBLIC;
