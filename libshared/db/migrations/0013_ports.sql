-- A port with no row is neither listed nor barred.
CREATE TABLE port_exposures (
    sandbox_id uuid NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    port integer NOT NULL CHECK (port BETWEEN 1 AND 65535),
    protocol text NOT NULL DEFAULT 'tcp',
    visibility text NOT NULL DEFAULT 'private' CHECK (visibility IN ('private', 'public')),
    is_open boolean NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (sandbox_id, port)
);

CREATE TABLE previews (
    id uuid PRIMARY KEY,
    sandbox_id uuid NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    port integer NOT NULL CHECK (port BETWEEN 1 AND 65535),
    -- The first label of its host name: random.
    label text NOT NULL UNIQUE,
    -- Of the cookie, which is itself a hash of the token. NULL for a public link.
    cookie_hash text,
    host_header text,
    wakes boolean NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL,
    revoked_at timestamptz
);
CREATE INDEX previews_by_sandbox ON previews (sandbox_id, id);
CREATE INDEX previews_by_expiry ON previews (expires_at);

CREATE FUNCTION port_is_closed(sandbox uuid, wanted integer) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM port_exposures
                   WHERE sandbox_id = sandbox AND port = wanted AND NOT is_open)
$$;

-- Claims the key and locks the sandbox, so that its exposures and links can be counted.
CREATE FUNCTION claim_for_ports(org uuid, key text, request text, sandbox uuid, result uuid)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance := claim_key(org, key, request, sandbox, result);
BEGIN
    IF answer.outcome = 'key_conflict' THEN
        RETURN answer;
    END IF;
    PERFORM FROM sandboxes WHERE id = sandbox AND org_id = org AND state <> 'deleted'
    FOR NO KEY UPDATE;
    RETURN CASE WHEN FOUND THEN answer ELSE refuse_request(org, key, 'not_found') END;
END $$;

-- Opens a port, or with no protocol closes it. A replay changes nothing.
CREATE FUNCTION accept_exposure(org uuid, key text, request text, sandbox uuid, wanted integer,
                                new_protocol text, new_visibility text, open_max integer,
                                OUT outcome text, OUT exposure port_exposures)
LANGUAGE plpgsql AS $$
BEGIN
    outcome := (claim_for_ports(org, key, request, sandbox, sandbox)).outcome;
    IF outcome = 'replayed' THEN
        SELECT * INTO exposure FROM port_exposures WHERE sandbox_id = sandbox AND port = wanted;
    ELSIF outcome <> 'accepted' THEN
        RETURN;
    ELSIF new_protocol IS NOT NULL AND open_max <= (
        SELECT count(*) FROM port_exposures WHERE sandbox_id = sandbox AND is_open AND port <> wanted)
    THEN
        outcome := (refuse_request(org, key, 'too_many')).outcome;
    ELSE
        INSERT INTO port_exposures AS e (sandbox_id, port, protocol, visibility, is_open)
        VALUES (sandbox, wanted, coalesce(new_protocol, 'tcp'), coalesce(new_visibility, 'private'),
                new_protocol IS NOT NULL)
        ON CONFLICT (sandbox_id, port) DO UPDATE
            SET protocol = coalesce(new_protocol, e.protocol), is_open = excluded.is_open,
                visibility = coalesce(new_visibility, e.visibility), updated_at = now()
        RETURNING * INTO exposure;
    END IF;
END $$;

-- A replay gives a private link a new token. Each new link clears away a few that expired a week
-- ago, so the table needs no sweeper.
CREATE FUNCTION accept_preview(org uuid, key text, request text, sandbox uuid, new_id uuid,
                               wanted integer, new_label text, cookie text, host text,
                               may_wake boolean, lifetime_s bigint, active_max integer,
                               OUT outcome text, OUT preview previews)
LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance := claim_for_ports(org, key, request, sandbox, new_id);
BEGIN
    outcome := answer.outcome;
    IF outcome = 'replayed' THEN
        UPDATE previews SET cookie_hash = cookie
        WHERE id = answer.result_id AND revoked_at IS NULL AND expires_at > now()
        RETURNING * INTO preview;
        outcome := CASE WHEN FOUND THEN outcome ELSE 'ended' END;
    ELSIF outcome <> 'accepted' THEN
        RETURN;
    ELSIF port_is_closed(sandbox, wanted) THEN
        outcome := (refuse_request(org, key, 'closed')).outcome;
    ELSIF active_max <= (SELECT count(*) FROM previews
                         WHERE sandbox_id = sandbox AND revoked_at IS NULL AND expires_at > now())
    THEN
        outcome := (refuse_request(org, key, 'too_many')).outcome;
    ELSE
        DELETE FROM previews WHERE id IN (
            SELECT id FROM previews WHERE expires_at < now() - interval '7 days'
            LIMIT 10 FOR UPDATE SKIP LOCKED);
        INSERT INTO previews (id, sandbox_id, port, label, cookie_hash, host_header, wakes, expires_at)
        VALUES (new_id, sandbox, wanted, new_label, cookie, host, may_wake,
                now() + lifetime_s * interval '1 s')
        RETURNING * INTO preview;
    END IF;
END $$;

-- Queues a wake whatever the sandbox's idle rules say. Returns whether it did.
CREATE FUNCTION wake_for_preview(sandbox uuid) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    s sandboxes;
BEGIN
    SELECT * INTO s FROM sandboxes WHERE id = sandbox FOR NO KEY UPDATE;
    IF NOT FOUND OR readiness(s) <> 'asleep' OR s.parked_from IS NOT NULL THEN
        RETURN false;
    END IF;
    PERFORM enqueue_operation(sandbox, uuid7(), 'wake', '{}', 'access');
    RETURN true;
END $$;
