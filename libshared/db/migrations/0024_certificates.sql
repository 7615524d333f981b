-- Nodes' certificates: who joined with which token, who was removed, and what each may speak for.
-- Certificates name a node by its name, which several rows of `nodes` may have had in turn.

-- Certificates of this name are void if their holder was enrolled at this time or before.
CREATE TABLE node_revocations (
    name text PRIMARY KEY,
    revoked_unix_ms bigint NOT NULL
);
CREATE INDEX node_revocations_by_time ON node_revocations (revoked_unix_ms);

-- Tokens are signed, and not stored. Rows of these two go a day after their token has expired.
CREATE TABLE node_joins (
    token_id uuid NOT NULL,
    name text NOT NULL,
    -- SHA-256 of the public keys, by which a repeated request is known.
    keys_digest text NOT NULL,
    enrolled_unix_ms bigint NOT NULL,
    token_expires_at timestamptz NOT NULL,
    PRIMARY KEY (token_id, name, keys_digest)
);
CREATE INDEX node_joins_by_name ON node_joins (name);

CREATE TABLE revoked_join_tokens (
    token_id uuid PRIMARY KEY,
    token_expires_at timestamptz NOT NULL
);

CREATE FUNCTION unix_ms_of(moment timestamptz) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT floor(extract(epoch FROM moment - timestamptz 'epoch') * 1000)::bigint
$$;

-- Returns the time of the revocation, which is after every join of that name.
CREATE FUNCTION void_node_certificates(node text) RETURNS bigint LANGUAGE sql AS $$
    INSERT INTO node_revocations AS r
    VALUES (node, greatest(unix_ms_of(clock_timestamp()),
                           (SELECT max(enrolled_unix_ms) FROM node_joins WHERE name = node)))
    ON CONFLICT (name) DO UPDATE
        SET revoked_unix_ms = greatest(r.revoked_unix_ms, excluded.revoked_unix_ms)
    RETURNING revoked_unix_ms
$$;

CREATE FUNCTION revoke_node(node text) RETURNS void LANGUAGE sql AS $$
    SELECT void_node_certificates(node);
    INSERT INTO audit_events (action, target_id) VALUES ('node.revoke', node);
$$;

-- A successor under the same name keeps its certificates, whether it has registered or only joined.
CREATE FUNCTION revoke_terminated_node() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM nodes WHERE name = NEW.name AND id <> NEW.id AND state <> 'lost'
                                       AND scheduling_status <> 'terminated')
       AND NOT EXISTS (SELECT FROM node_joins WHERE name = NEW.name
                                                AND enrolled_unix_ms > unix_ms_of(NEW.last_heartbeat))
    THEN
        PERFORM revoke_node(NEW.name);
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER certificates_revoked AFTER UPDATE OF scheduling_status ON nodes FOR EACH ROW
    WHEN (NEW.scheduling_status = 'terminated' AND OLD.scheduling_status <> 'terminated')
    EXECUTE FUNCTION revoke_terminated_node();

-- A name is taken while a node of that name is neither lost, terminated nor silent for a day, and for
-- ten minutes after a join, in which it may register. Only a token for that very name takes it over.
-- A join voids the name's earlier certificates.
CREATE FUNCTION join_node(token uuid, expires_unix_ms bigint, reusable boolean, meant_for text,
                          node text, digest text, OUT refusal text, OUT enrolled bigint)
LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint;
    revoked bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('spaceport joins'));
    now_ms := unix_ms_of(clock_timestamp());
    revoked := coalesce((SELECT revoked_unix_ms FROM node_revocations WHERE name = node), 0);
    SELECT enrolled_unix_ms INTO enrolled FROM node_joins
    WHERE token_id = token AND name = node AND keys_digest = digest;

    refusal := CASE
        WHEN expires_unix_ms <= now_ms THEN 'token_expired'
        WHEN EXISTS (SELECT FROM revoked_join_tokens WHERE token_id = token) THEN 'token_revoked'
        WHEN meant_for NOT IN ('', node) THEN 'token_for_another_node'
        WHEN enrolled > revoked THEN NULL
        WHEN enrolled IS NOT NULL
             OR NOT reusable AND EXISTS (SELECT FROM node_joins WHERE token_id = token)
            THEN 'token_used'
        WHEN meant_for = ''
             AND (EXISTS (SELECT FROM nodes WHERE name = node AND state <> 'lost'
                                              AND scheduling_status <> 'terminated'
                                              AND last_heartbeat > now() - interval '1 day')
                  OR EXISTS (SELECT FROM node_joins WHERE name = node
                               AND enrolled_unix_ms > greatest(revoked, now_ms - 600000)))
            THEN 'name_taken' END;
    IF refusal IS NULL AND enrolled IS NOT NULL THEN
        RETURN;
    END IF;

    IF refusal IS NULL THEN
        enrolled := void_node_certificates(node) + 1;
        INSERT INTO node_joins
        VALUES (token, node, digest, enrolled, to_timestamp(expires_unix_ms / 1000.0));
    END IF;
    -- A node that keeps trying is recorded once a minute.
    INSERT INTO audit_events (action, outcome, reason, target_id, details)
    SELECT 'node.join', CASE WHEN refusal IS NULL THEN 'ok' ELSE 'refused' END, refusal, node,
           jsonb_build_object('token_id', token, 'reusable', reusable)
    WHERE refusal IS NULL OR NOT EXISTS (
        SELECT FROM audit_events WHERE at > now() - interval '1 minute' AND action = 'node.join'
                                   AND reason = refusal AND details->>'token_id' = token::text);
END $$;

CREATE FUNCTION revoke_join_token(token uuid, expires_unix_ms bigint) RETURNS void LANGUAGE sql AS $$
    WITH added AS (INSERT INTO revoked_join_tokens
                   VALUES (token, to_timestamp(expires_unix_ms / 1000.0))
                   ON CONFLICT DO NOTHING RETURNING token_id)
    INSERT INTO audit_events (action, target_id) SELECT 'join_token.revoke', token_id FROM added
$$;

-- A gateway reports what a sandbox did some time after, by when the sandbox may be elsewhere.
CREATE TABLE sandbox_departures (
    sandbox_id uuid,
    node_id uuid,
    left_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (sandbox_id, node_id)
);

CREATE FUNCTION note_departure() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO sandbox_departures (sandbox_id, node_id) VALUES (OLD.id, OLD.node_id)
    ON CONFLICT (sandbox_id, node_id) DO UPDATE SET left_at = now();
    RETURN NULL;
END $$;

CREATE TRIGGER departure_noted AFTER UPDATE OF node_id ON sandboxes FOR EACH ROW
    WHEN (OLD.node_id IS NOT NULL AND OLD.node_id IS DISTINCT FROM NEW.node_id)
    EXECUTE FUNCTION note_departure();

-- Whether the sandbox may have a VM on that node now.
CREATE FUNCTION node_holds(node text, sandbox uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM sandboxes s JOIN nodes n ON n.id = s.node_id
                   WHERE s.id = sandbox AND n.name = node
                     AND s.state NOT IN ('suspended', 'stopped', 'failed', 'deleted')
                     AND n.state <> 'lost' AND n.scheduling_status <> 'terminated')
$$;

-- Whether that node is the sandbox's last, or was within a day.
CREATE FUNCTION node_held(node text, sandbox uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM sandboxes s JOIN nodes n ON n.id = s.node_id
                   WHERE s.id = sandbox AND n.name = node)
        OR EXISTS (SELECT FROM sandbox_departures d JOIN nodes n ON n.id = d.node_id
                   WHERE d.sandbox_id = sandbox AND n.name = node
                     AND d.left_at > now() - interval '1 day')
$$;

CREATE FUNCTION sweep_node_certificates() RETURNS void LANGUAGE sql AS $$
    DELETE FROM node_joins WHERE token_expires_at < now() - interval '1 day';
    DELETE FROM revoked_join_tokens WHERE token_expires_at < now() - interval '1 day';
    DELETE FROM sandbox_departures WHERE (sandbox_id, node_id) IN (
        SELECT sandbox_id, node_id FROM sandbox_departures WHERE left_at < now() - interval '1 day'
        FOR UPDATE SKIP LOCKED);
$$;
