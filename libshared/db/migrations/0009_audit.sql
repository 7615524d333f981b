-- The audit log. The api and the broker append to it. It has no foreign keys, since it outlives all
-- that it tells of, and no trigger runs on an insert. It never holds a secret's value.
CREATE TABLE audit_events (
    sequence bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- NULL for what concerns no organization, which only an operator sees.
    org_id uuid,
    -- "<kind of target>.<verb>", such as 'api_key.create' or 'credential.use'.
    action text NOT NULL,
    -- 'ok', 'refused', 'failed', or 'requested' before a change that has no transaction here.
    outcome text NOT NULL DEFAULT 'ok',
    -- A token that says why it was refused or failed.
    reason text,
    -- Who: a user, a key, or both. With neither, the sandbox or the platform itself.
    user_id uuid,
    key_id uuid,
    -- The user's email or the key's name at the time.
    actor text,
    -- The client's address, and the request's x-request-id.
    peer text,
    request_id text,
    project_id uuid,
    sandbox_id uuid,
    target_id text,
    host text,
    -- How many equal events the row stands for.
    count integer NOT NULL DEFAULT 1,
    details jsonb NOT NULL DEFAULT '{}'
);
CREATE INDEX audit_events_by_org ON audit_events (org_id, sequence);
CREATE INDEX audit_events_by_sandbox ON audit_events (sandbox_id, sequence)
    WHERE sandbox_id IS NOT NULL;
-- So that the few administrative changes are found among the many uses.
CREATE INDEX audit_events_of_requests ON audit_events (org_id, sequence) WHERE host IS NULL;
CREATE INDEX audit_events_by_time ON audit_events (at);

CREATE FUNCTION refuse_rewriting() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'the audit log is append-only';
END $$;

CREATE TRIGGER never_changed BEFORE UPDATE OR TRUNCATE ON audit_events
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_rewriting();
-- The least that SPACE_AUDIT_RETENTION_DAYS can be.
CREATE TRIGGER kept_a_while BEFORE DELETE ON audit_events
    FOR EACH ROW WHEN (OLD.at > now() - interval '7 days') EXECUTE FUNCTION refuse_rewriting();
