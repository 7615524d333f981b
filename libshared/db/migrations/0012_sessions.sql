-- Sessions of every kind: terminal, process, file_watch, port and protocol.

-- What a session that has no process leads to, such as {port, protocol} or {path}.
ALTER TABLE sessions ADD target jsonb;

DROP FUNCTION accept_session(uuid, text, text, uuid, uuid, jsonb, text, text);

-- For a command, a process that exists, or a target. Gives no `session` when it refuses; `outcome`
-- may then be the state of a sandbox that is not running. A replay voids the session's earlier
-- tokens. The defaults serve an api of the release before.
CREATE FUNCTION accept_session(org uuid, key text, request text, sandbox uuid, new_id uuid,
                               new_command jsonb, process text, token text,
                               new_kind text DEFAULT 'process', new_target jsonb DEFAULT NULL,
                               OUT outcome text, OUT session sessions,
                               OUT token_expires_at timestamptz, OUT access text)
LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance := claim_key(org, key, request, sandbox, new_id);
    host sandboxes;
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
        SELECT * INTO host FROM sandboxes WHERE id = sandbox AND org_id = org AND state <> 'deleted';
        IF FOUND THEN
            access := access_sandbox(host, new_command IS NOT NULL);
        END IF;
        IF access IS NULL OR access IN ('asleep', 'ended') THEN
            SELECT state INTO host.state FROM sandboxes WHERE id = host.id AND state <> 'deleted';
            outcome := (refuse_request(org, key, coalesce(host.state, 'not_found'))).outcome;
            RETURN;
        END IF;
        INSERT INTO sessions (id, sandbox_id, kind, command, process_id, target, state)
        VALUES (new_id, sandbox, new_kind, new_command, process, new_target,
                CASE WHEN process IS NULL THEN 'pending' ELSE 'open' END)
        RETURNING * INTO session;
    END IF;
    INSERT INTO attach_tokens (token_hash, session_id) VALUES (token, answer.result_id)
    RETURNING expires_at INTO token_expires_at;
END $$;
