-- Secrets, their scopes and their rate limits. The api writes the rows; only the broker can open them.

-- The id of the master key that everything is under (services/broker/custody.h). It has one row.
CREATE TABLE master_key (id text PRIMARY KEY);

-- From the widest to the narrowest.
CREATE TYPE credential_scope AS ENUM ('organization', 'project', 'user', 'sandbox');

CREATE TABLE credentials (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL REFERENCES orgs ON DELETE CASCADE,
    scope credential_scope NOT NULL,
    -- Of a sandbox's secret too.
    project_id uuid REFERENCES projects ON DELETE CASCADE,
    user_id uuid REFERENCES users ON DELETE CASCADE,
    sandbox_id uuid REFERENCES sandboxes ON DELETE CASCADE,
    scope_id uuid GENERATED ALWAYS AS (coalesce(sandbox_id, user_id, project_id, org_id)) STORED,
    -- Only a reference to an outside store may have no name, and only then no hosts: any.
    name text,
    allowed_hosts text[] CHECK (allowed_hosts IS NOT NULL OR name IS NULL),
    rate_requests integer,
    rate_period_s integer,
    expires_at timestamptz,
    -- 'spaceport', 'aws_secrets_manager' or 'vault'.
    provider text NOT NULL,
    -- A value of our own (services/broker/envelope.h). Erased when it is revoked, or its key lost.
    key_id text REFERENCES master_key,
    sealed_key text,
    sealed_value text,
    -- A reference, with digests of its request_id and of all that its request meant.
    locator text,
    field text,
    request_key text,
    request_hash text,
    version integer NOT NULL DEFAULT 1,
    created_by uuid,
    created_at timestamptz NOT NULL DEFAULT now(),
    rotated_at timestamptz,
    revoked_at timestamptz,
    UNIQUE (org_id, request_key)
);
CREATE UNIQUE INDEX credentials_by_name ON credentials (org_id, name, scope, scope_id)
    WHERE revoked_at IS NULL;
CREATE INDEX credentials_by_org ON credentials (org_id, id);
CREATE INDEX credentials_by_sandbox ON credentials (sandbox_id) WHERE sandbox_id IS NOT NULL;

-- The foreign key refuses this too, but not as something to try again.
CREATE FUNCTION check_master_key() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM master_key WHERE id = NEW.key_id) THEN
        RAISE serialization_failure USING MESSAGE = 'the master key has just changed';
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER sealed_under_key_in_use BEFORE INSERT OR UPDATE OF key_id ON credentials
    FOR EACH ROW WHEN (NEW.key_id IS NOT NULL) EXECUTE FUNCTION check_master_key();

CREATE FUNCTION forget_credentials() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- Looking first spares most deletes the wait for a change of the master key.
    IF EXISTS (SELECT FROM credentials WHERE sandbox_id = NEW.id) THEN
        WITH gone AS (DELETE FROM credentials WHERE sandbox_id = NEW.id RETURNING *)
        INSERT INTO audit_events (org_id, action, reason, project_id, sandbox_id, target_id)
        SELECT org_id, 'credential.revoke', 'sandbox_deleted', project_id, sandbox_id, id
        FROM gone WHERE revoked_at IS NULL;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER credentials_end_with_sandbox AFTER UPDATE OF state ON sandboxes
    FOR EACH ROW WHEN (NEW.state = 'deleted') EXECUTE FUNCTION forget_credentials();

CREATE FUNCTION audit_master_key(what text, old_id text, new_id text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO audit_events (action, target_id, details)
    VALUES (what, new_id, jsonb_build_object('previous', old_id))
$$;

CREATE FUNCTION credential_state(c credentials) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN c.revoked_at IS NOT NULL THEN 'revoked'
                WHEN c.expires_at <= now() THEN 'expired'
                WHEN c.key_id IS NULL AND c.locator IS NULL THEN 'lost' ELSE 'active' END
$$;

-- All that a client may see of one.
CREATE FUNCTION credential_json(c credentials) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'credential_reference_id', c.id, 'name', c.name, 'state', credential_state(c),
        'scope', json_build_object('type', c.scope, 'id',
                                   CASE c.scope WHEN 'sandbox' THEN 'sbx_' ELSE '' END || c.scope_id),
        'allowed_hosts', c.allowed_hosts,
        'rate_limit', CASE WHEN c.rate_requests IS NOT NULL THEN
            json_build_object('requests', c.rate_requests, 'period', c.rate_period_s || 's') END,
        'expires_at', rfc3339(c.expires_at), 'provider', c.provider, 'locator', c.locator,
        'field', c.field, 'version', c.version, 'created_by', c.created_by,
        'created_at', rfc3339(c.created_at), 'rotated_at', rfc3339(c.rotated_at),
        'revoked_at', rfc3339(c.revoked_at))
$$;

-- `viewer` is as for sees_project().
CREATE FUNCTION sees_credential(c credentials, viewer uuid, usr uuid, is_admin boolean)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT CASE c.scope WHEN 'organization' THEN true
                        WHEN 'user' THEN is_admin OR coalesce(c.user_id = usr, false)
                        ELSE sees_project(viewer, c.project_id) END
$$;

-- `host` may be a wildcard itself.
CREATE FUNCTION host_is_among(host text, hosts text[]) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT hosts IS NULL OR EXISTS (
        SELECT FROM unnest(hosts) h
        WHERE h = host OR (starts_with(h, '*.') AND right(host, length(h) - 1) = substr(h, 2)))
$$;

-- The secrets of that name in the scopes of a sandbox. Any of the ids but the first may be NULL.
CREATE FUNCTION credentials_named(org uuid, project uuid, usr uuid, sandbox uuid, wanted text)
RETURNS SETOF credentials LANGUAGE sql STABLE AS $$
    SELECT c.* FROM (VALUES ('organization'::credential_scope, org), ('project', project),
                            ('user', usr), ('sandbox', sandbox)) AS own (scope, id),
        LATERAL (SELECT * FROM credentials WHERE org_id = org AND name = wanted AND scope = own.scope
                   AND scope_id = own.id AND revoked_at IS NULL LIMIT 1) c
$$;

-- What an id or a name means to a sandbox, and why it may not be sent to the host, if so. The wider
-- secrets of the same name bind it too; `limited` has those of them all that have a rate limit.
CREATE FUNCTION judge_credential(org uuid, project uuid, usr uuid, sandbox uuid, wanted_id uuid,
                                 wanted_name text, host text,
                                 OUT secret credentials, OUT refusal text, OUT limited uuid[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    fits boolean;
BEGIN
    IF wanted_id IS NOT NULL THEN
        SELECT * INTO secret FROM credentials WHERE id = wanted_id AND org_id = org AND scope_id =
            CASE scope WHEN 'organization' THEN org WHEN 'project' THEN project
                       WHEN 'user' THEN usr ELSE sandbox END;
    ELSE
        SELECT * INTO secret FROM credentials_named(org, project, usr, sandbox, wanted_name)
        ORDER BY scope DESC LIMIT 1;
    END IF;
    IF NOT FOUND THEN
        refusal := 'secret_not_found';
    ELSIF secret.revoked_at IS NOT NULL
          OR EXISTS (SELECT FROM users WHERE id = secret.user_id AND disabled) THEN
        refusal := 'secret_revoked';
    ELSIF secret.expires_at <= now() THEN
        refusal := 'secret_expired';
    ELSE
        SELECT bool_and(host_is_among(host, c.allowed_hosts)),
               array_agg(c.id) FILTER (WHERE c.rate_requests IS NOT NULL) INTO fits, limited
        FROM (SELECT (secret).* UNION ALL
              SELECT * FROM credentials_named(org, project, usr, sandbox, secret.name)
              WHERE scope < secret.scope) c;
        refusal := CASE WHEN NOT fits THEN 'host_not_allowed' END;
    END IF;
END $$;

CREATE FUNCTION credential_refusal(org uuid, project uuid, usr uuid, sandbox uuid, wanted_id uuid,
                                   wanted_name text, host text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT refusal FROM judge_credential(org, project, usr, sandbox, wanted_id, wanted_name, host)
$$;

-- A `request` is {sandbox, host, port, method, path, rule, secrets: [{id} or {name}]}. This gives a
-- row for each of its secrets, in order.
CREATE FUNCTION find_secrets(request jsonb)
RETURNS TABLE (secret credentials, refusal text, limited uuid[]) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT j.* FROM jsonb_array_elements(request->'secrets') WITH ORDINALITY AS w (item, n)
        LEFT JOIN sandboxes s ON s.id = (request->>'sandbox')::uuid AND s.state <> 'deleted',
        judge_credential(s.org_id, s.project_id, s.user_id, s.id, (item->>'id')::uuid,
                         item->>'name', request->>'host') j
    ORDER BY n;
END $$;

-- A row for each of the request's secrets, to which the broker may have added `found`, its id, and
-- `version`. The user is the sandbox's.
CREATE FUNCTION audit_secret_use(request jsonb, what text, why text, times integer, extra jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit_events (org_id, action, outcome, reason, user_id, actor, project_id, sandbox_id,
                              target_id, host, count, details)
    SELECT s.org_id, what, CASE WHEN why IS NULL THEN 'ok' ELSE 'refused' END, why, s.user_id,
           (SELECT email FROM users WHERE id = s.user_id), s.project_id, (request->>'sandbox')::uuid,
           coalesce(item->>'found', item->>'id', (
               SELECT id::text
               FROM credentials_named(s.org_id, s.project_id, s.user_id, s.id, item->>'name')
               ORDER BY scope DESC LIMIT 1)),
           request->>'host', times,
           jsonb_strip_nulls(extra || jsonb_build_object(
               'name', item->'name', 'version', nullif(item->'version', '0'), 'port', request->'port',
               'method', request->'method', 'path', request->'path', 'rule', request->'rule'))
    FROM jsonb_array_elements(request->'secrets') item
        LEFT JOIN sandboxes s ON s.id = (request->>'sandbox')::uuid;
END $$;

-- A token bucket, of a secret or of a sandbox. `spent` drains at the limit's rate.
CREATE TABLE rate_buckets (
    id uuid PRIMARY KEY,
    spent float8 NOT NULL DEFAULT 0,
    at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- Records a request that the broker has refused for `refused`, or else charges all of its limits or
-- none, and records that. Each of its secrets has `limited`, from find_secrets(). `culprit` is the
-- index of the secret that is over its limit.
CREATE FUNCTION use_secrets(request jsonb, grant_id uuid, refused text,
                            sandbox_requests bigint, sandbox_period_s bigint,
                            OUT refusal text, OUT culprit integer, OUT wait_ms bigint)
LANGUAGE plpgsql AS $$
DECLARE
    lim record;
    room float8;
    charged uuid[] := '{}';
BEGIN
    refusal := refused;
    wait_ms := 0;
    -- Buckets are locked in the order of their ids.
    FOR lim IN
        SELECT c.id, c.rate_requests::float8 AS size, c.rate_requests::float8 / c.rate_period_s AS rate,
               min(n) - 1 AS place, 'rate_limited' AS reason
        FROM jsonb_array_elements(request->'secrets') WITH ORDINALITY AS w (item, n),
             jsonb_array_elements_text(item->'limited') AS l (id),
             LATERAL (SELECT * FROM credentials WHERE id = l.id::uuid LIMIT 1) c
        WHERE refused IS NULL GROUP BY 1, 2, 3
        UNION ALL
        SELECT (request->>'sandbox')::uuid, sandbox_requests,
               sandbox_requests::float8 / nullif(sandbox_period_s, 0), 0, 'sandbox_rate_limited'
        WHERE refused IS NULL AND sandbox_requests > 0
        ORDER BY 1
    LOOP
        INSERT INTO rate_buckets AS b (id) VALUES (lim.id) ON CONFLICT (id) DO UPDATE
        SET spent = greatest(0, least(b.spent, lim.size) - lim.rate
                                * greatest(0, extract(epoch FROM clock_timestamp() - b.at))),
            at = clock_timestamp()
        RETURNING lim.size - spent INTO room;
        charged := charged || lim.id;
        IF (1 - room) / lim.rate * 1000 > wait_ms THEN
            wait_ms := ceil((1 - room) / lim.rate * 1000);
            refusal := lim.reason;
            culprit := lim.place;
        END IF;
    END LOOP;

    IF refusal IS NULL THEN
        UPDATE rate_buckets SET spent = spent + 1 WHERE id = ANY (charged);
    END IF;
    PERFORM audit_secret_use(
        request, CASE WHEN refusal IS NULL THEN 'credential.use' ELSE 'credential.refused' END,
        refusal, 1, jsonb_build_object('grant', grant_id));
END $$;

-- The lists of reports that were recorded in the last day.
CREATE TABLE secret_reports (
    id uuid PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT now()
);

-- Each refusal is a request with `reason`, `count`, `grant` and `at`. `leases` has a request for each
-- grant's id, with `uses`: the details that differ between its rows.
CREATE FUNCTION report_secret_uses(batch uuid, refusals jsonb, leases jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO secret_reports (id) VALUES (batch) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    PERFORM audit_secret_use(r, 'credential.refused', r->>'reason', (r->>'count')::integer,
                             jsonb_build_object('grant', r->'grant', 'gateway_time', r->'at'))
    FROM jsonb_array_elements(refusals) r;

    WITH lease AS MATERIALIZED (
        SELECT s.org_id, s.user_id, (SELECT email FROM users WHERE id = s.user_id), s.project_id,
               (r->>'sandbox')::uuid AS sandbox, item->>'found' AS secret, r->>'host' AS host,
               r->'uses' AS uses,
               jsonb_strip_nulls(jsonb_build_object(
                   'grant', grant_id, 'name', item->'name', 'version', nullif(item->'version', '0'),
                   'port', r->'port', 'method', r->'method', 'rule', r->'rule')) AS details
        FROM jsonb_each(leases) AS l (grant_id, r)
            CROSS JOIN jsonb_array_elements(r->'secrets') item
            LEFT JOIN sandboxes s ON s.id = (r->>'sandbox')::uuid)
    INSERT INTO audit_events (org_id, action, user_id, actor, project_id, sandbox_id, target_id, host,
                              details)
    SELECT org_id, 'credential.use', user_id, email, project_id, sandbox, secret, host, details || own
    FROM lease, jsonb_array_elements(uses) own;
END $$;
