-- The api's own tables, and the functions with which it accepts a request in one round trip.

CREATE INDEX login_tokens_by_expiry ON login_tokens (expires_at);

CREATE TABLE sessions (
    id uuid PRIMARY KEY,
    sandbox_id uuid NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    kind text NOT NULL,
    state text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'open', 'closed', 'revoked')),
    -- {argv, env, cwd, user, timeout_ms}. Dropped once the process is known to have started, so
    -- that it cannot run again after the guest has forgotten it.
    command jsonb,
    reconnect_count integer NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL DEFAULT now() + interval '24 hours'
);
CREATE INDEX sessions_by_sandbox ON sessions (sandbox_id, id);
CREATE INDEX sessions_by_expiry ON sessions (expires_at);

-- A command that never started may hold secrets, which must not outlive its sandbox.
CREATE FUNCTION forget_commands() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE sessions SET command = NULL WHERE sandbox_id = NEW.id AND command IS NOT NULL;
    RETURN NULL;
END $$;

CREATE TRIGGER sandbox_deleted AFTER UPDATE OF state ON sandboxes
    FOR EACH ROW WHEN (NEW.state = 'deleted') EXECUTE FUNCTION forget_commands();

CREATE TABLE attach_tokens (
    token_hash text PRIMARY KEY,
    session_id uuid NOT NULL REFERENCES sessions ON DELETE CASCADE,
    expires_at timestamptz NOT NULL DEFAULT now() + interval '5 minutes'
);
CREATE INDEX attach_tokens_by_session ON attach_tokens (session_id);

-- No foreign keys: a replay is answered even after what the request made is gone.
CREATE TABLE idempotency_keys (
    org_id uuid NOT NULL,
    -- Covers the key and its scope.
    key_hash text NOT NULL,
    request_hash text NOT NULL,
    sandbox_id uuid NOT NULL,
    -- The operation or session that the request made.
    result_id uuid NOT NULL,
    expires_at timestamptz NOT NULL DEFAULT now() + interval '24 hours',
    PRIMARY KEY (org_id, key_hash)
);
CREATE INDEX idempotency_keys_by_expiry ON idempotency_keys (expires_at);

-- `outcome` is 'accepted', 'replayed', 'key_conflict', or why the request was refused.
CREATE TYPE acceptance AS (outcome text, sandbox_id uuid, result_id uuid);

-- Binds a key to a request, unless it is bound already. Of concurrent requests with one key, the
-- later ones wait here until the first has committed.
CREATE FUNCTION claim_key(org uuid, key text, request text, sandbox uuid, result uuid)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance := ('accepted'::text, sandbox, result);
BEGIN
    INSERT INTO idempotency_keys AS k (org_id, key_hash, request_hash, sandbox_id, result_id)
    VALUES (org, key, request, sandbox, result)
    ON CONFLICT (org_id, key_hash) DO UPDATE
        SET request_hash = request, sandbox_id = sandbox, result_id = result, expires_at = DEFAULT
        WHERE k.expires_at <= now();
    IF NOT FOUND THEN
        SELECT CASE WHEN request_hash = request THEN 'replayed' ELSE 'key_conflict' END,
               sandbox_id, result_id
        INTO answer FROM idempotency_keys WHERE org_id = org AND key_hash = key;
    END IF;
    RETURN answer;
END $$;

-- A refused request leaves its key free for another try.
CREATE FUNCTION refuse_request(org uuid, key text, why text)
RETURNS acceptance LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM idempotency_keys WHERE org_id = org AND key_hash = key;
    RETURN (why, NULL::uuid, NULL::uuid);
END $$;

CREATE FUNCTION accept_create(org uuid, key text, request text, sandbox uuid, operation uuid,
                              quota integer, new_name text, new_template text, new_vcpus integer,
                              new_memory_mib integer, new_disk_mib integer, new_requested jsonb,
                              new_env jsonb, new_metadata jsonb)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance := claim_key(org, key, request, sandbox, operation);
BEGIN
    IF answer.outcome <> 'accepted' THEN
        RETURN answer;
    END IF;
    -- An organization's creates count one after the other, so the quota is exact.
    PERFORM pg_advisory_xact_lock(1, hashtext(org::text));
    IF (SELECT count(*) FROM sandboxes
        WHERE org_id = org AND state <> 'deleted' AND state <> 'failed') >= quota THEN
        RETURN refuse_request(org, key, 'quota');
    END IF;
    INSERT INTO sandboxes (id, org_id, name, template, vcpus, memory_mib, disk_mib,
                           requested_resources, env, metadata)
    VALUES (sandbox, org, new_name, new_template, new_vcpus, new_memory_mib, new_disk_mib,
            new_requested, new_env, new_metadata);
    INSERT INTO operations (id, org_id, sandbox_id, verb) VALUES (operation, org, sandbox, 'create');
    RETURN answer;
END $$;

CREATE FUNCTION accept_delete(org uuid, key text, request text, sandbox uuid, operation uuid)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance := claim_key(org, key, request, sandbox, operation);
    pending uuid;
BEGIN
    IF answer.outcome <> 'accepted' THEN
        RETURN answer;
    END IF;
    PERFORM FROM sandboxes WHERE id = sandbox AND org_id = org AND state <> 'deleted'
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN refuse_request(org, key, 'not_found');
    END IF;

    -- A second delete joins the first.
    SELECT id INTO pending FROM operations
    WHERE sandbox_id = sandbox AND verb = 'delete' AND completed_at IS NULL;
    IF FOUND THEN
        UPDATE idempotency_keys SET result_id = pending WHERE org_id = org AND key_hash = key;
        answer.result_id := pending;
    ELSE
        INSERT INTO operations (id, org_id, sandbox_id, verb)
        VALUES (operation, org, sandbox, 'delete');
    END IF;
    RETURN answer;
END $$;

-- Gives no `session` when it refuses; `outcome` may then be the state of a sandbox that cannot
-- run commands. A replay voids the session's earlier tokens.
CREATE FUNCTION accept_session(org uuid, key text, request text, sandbox uuid, new_id uuid,
                               new_command jsonb, token text, OUT outcome text,
                               OUT session sessions, OUT token_expires_at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance := claim_key(org, key, request, sandbox, new_id);
    sandbox_state text;
BEGIN
    outcome := answer.outcome;
    IF outcome = 'key_conflict' THEN
        RETURN;
    ELSIF outcome = 'replayed' THEN
        SELECT s.* INTO session FROM sessions s JOIN sandboxes b ON b.id = s.sandbox_id
        WHERE s.id = answer.result_id AND s.state <> 'revoked' AND s.expires_at > now()
              AND b.state <> 'deleted'
        FOR NO KEY UPDATE OF s;
        IF NOT FOUND THEN
            outcome := 'session_ended';
            RETURN;
        END IF;
        DELETE FROM attach_tokens WHERE session_id = answer.result_id;
    ELSE
        SELECT state INTO sandbox_state FROM sandboxes
        WHERE id = sandbox AND org_id = org AND state <> 'deleted';
        IF NOT FOUND OR sandbox_state NOT IN ('creating', 'starting', 'running') THEN
            outcome := (refuse_request(org, key, coalesce(sandbox_state, 'not_found'))).outcome;
            RETURN;
        END IF;
        INSERT INTO sessions (id, sandbox_id, kind, command)
        VALUES (new_id, sandbox, 'process', new_command) RETURNING * INTO session;
    END IF;
    INSERT INTO attach_tokens (token_hash, session_id) VALUES (token, answer.result_id)
    RETURNING expires_at INTO token_expires_at;
END $$;
