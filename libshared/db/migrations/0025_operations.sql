-- Request ids and trace context, and what backups need.

-- The request that asked for it, or NULL. The api sets `space.trace` for its transaction to the two,
-- with a space between: see services/api/core/traced.c.
ALTER TABLE operations ADD request_id text, ADD traceparent text;
ALTER TABLE operations
    ALTER request_id SET DEFAULT nullif(split_part(current_setting('space.trace', true), ' ', 1), ''),
    ALTER traceparent SET DEFAULT nullif(split_part(current_setting('space.trace', true), ' ', 2), '');
ALTER TABLE builds ADD request_id text, ADD traceparent text;
ALTER TABLE builds
    ALTER request_id SET DEFAULT nullif(split_part(current_setting('space.trace', true), ' ', 1), ''),
    ALTER traceparent SET DEFAULT nullif(split_part(current_setting('space.trace', true), ' ', 2), '');

-- The scheduler queues these. The create of a fork's child has the fork's position.
CREATE FUNCTION inherit_trace() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.origin = 'fork' THEN
        SELECT request_id, traceparent INTO NEW.request_id, NEW.traceparent FROM operations
        WHERE position = NEW.position AND completed_at IS NULL AND verb = 'fork';
    ELSE
        SELECT b.request_id, b.traceparent INTO NEW.request_id, NEW.traceparent
        FROM build_sandboxes s JOIN builds b ON b.id = s.build_id WHERE s.sandbox_id = NEW.sandbox_id;
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER trace_inherited BEFORE INSERT ON operations FOR EACH ROW
    WHEN (NEW.origin IN ('fork', 'build')) EXECUTE FUNCTION inherit_trace();

-- A backup holds this lock while no capture that it has seen may go. If it dies, so does its session,
-- and with that the lock.
CREATE FUNCTION may_purge() RETURNS boolean LANGUAGE sql AS $$
    SELECT pg_try_advisory_xact_lock_shared(hashtext('spaceport purges'))
$$;

-- For a database that has been put back to an earlier time, before any service uses it. What was on
-- its nodes is gone, and so are the blobs, which a backup leaves out.
CREATE FUNCTION settle_restored_database() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM shutdown;
    UPDATE blobs SET org_id = NULL;
    -- Nobody could have used them meanwhile, and an idle rule might delete them.
    UPDATE sandboxes SET accessed_at = now(), command_at = now(), guest_active_at = now()
    WHERE state <> 'deleted';
    PERFORM FROM nodes n, lose_node(n.id, n.last_heartbeat);
END $$;
