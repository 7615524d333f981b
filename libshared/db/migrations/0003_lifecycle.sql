-- Saved states, snapshots, idle rules, and operations with arguments.

CREATE FUNCTION uuid7() RETURNS uuid LANGUAGE sql VOLATILE AS $$
    SELECT (lpad(to_hex((extract(epoch FROM clock_timestamp()) * 1000)::bigint), 12, '0') || '7'
            || substr(replace(gen_random_uuid()::text, '-', ''), 14))::uuid
$$;

-- What a store calls a snapshot: a disk and, if it is 'full', memory and devices. Its id is that of
-- the operation that took it. Sandboxes and snapshots share captures, and the scheduler purges one
-- once nothing refers to it. So take a new reference only from a row that has one, and lock that row.
CREATE TABLE captures (
    id uuid PRIMARY KEY,
    type text NOT NULL CHECK (type IN ('full', 'disk')),
    state text NOT NULL DEFAULT 'taking' CHECK (state IN ('taking', 'ready', 'purging')),
    node_id uuid,
    vcpus integer NOT NULL,
    memory_mib integer NOT NULL,
    size_bytes bigint,
    -- When all of it was in the object store.
    durable_at timestamptz,
    -- Why the last upload failed.
    upload_problem text,
    upload_attempts integer NOT NULL DEFAULT 0,
    -- Nobody may begin an upload before this: the end of a lease, or of the pause before a retry.
    held_until timestamptz,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX captures_to_upload ON captures (id) WHERE state = 'ready' AND durable_at IS NULL;

-- The api also writes a sandbox's idle clocks, and its `lifecycle` for set_timeout.
ALTER TABLE sandboxes
    -- What it wakes, starts or is created from. While it runs, what it last did.
    ADD capture_id uuid REFERENCES captures,
    -- An earlier one that is durable, kept until `capture_id` is.
    ADD fallback_capture_id uuid REFERENCES captures,
    -- The sandbox that it was forked from.
    ADD parent_id uuid,
    -- Rises when its processes' past is undone: by a rollback, a stop or a kill.
    ADD history integer NOT NULL DEFAULT 0,
    -- {"wake_on": ["access", "command"],
    --  "stages": [{"source": "access" | "command" | "guest", "after_s", "max_extension_s"?,
    --              "action": "none" | "pause" | "suspend" | "stop" | "delete"}]}
    ADD lifecycle jsonb NOT NULL DEFAULT
        '{"wake_on": [], "stages": [{"source": "access", "after_s": 21600, "action": "suspend"}]}',
    -- The idle clocks. A command moves the first two; the scheduler samples the third.
    ADD accessed_at timestamptz NOT NULL DEFAULT now(),
    ADD command_at timestamptz NOT NULL DEFAULT now(),
    ADD guest_active_at timestamptz NOT NULL DEFAULT now(),
    ADD guest_sample jsonb,
    -- No idle rule is due before this.
    ADD idle_check_at timestamptz DEFAULT now(),
    -- Periodic snapshots: {"interval_s", "keep", "keep_daily"}.
    ADD snapshot_schedule jsonb,
    ADD snapshot_due_at timestamptz,
    -- 'running' or 'paused', while it is suspended only because its stack is down.
    ADD parked_from text;
CREATE INDEX sandboxes_by_capture ON sandboxes (capture_id) WHERE capture_id IS NOT NULL;
CREATE INDEX sandboxes_by_fallback ON sandboxes (fallback_capture_id)
    WHERE fallback_capture_id IS NOT NULL;
CREATE INDEX sandboxes_by_idle_check ON sandboxes (idle_check_at) WHERE idle_check_at IS NOT NULL;
CREATE INDEX sandboxes_by_snapshot_due ON sandboxes (snapshot_due_at)
    WHERE snapshot_due_at IS NOT NULL;

-- Whoever queues the operation that takes a snapshot inserts its row, and the scheduler finishes it.
-- Deleting the row deletes the snapshot. Only a 'manual' one outlives its sandbox, and a
-- 'checkpoint' is not uploaded.
CREATE TABLE snapshots (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL REFERENCES orgs,
    sandbox_id uuid NOT NULL,
    kind text NOT NULL CHECK (kind IN ('manual', 'periodic', 'checkpoint')),
    -- Of several with one label, the newest counts.
    label text,
    state text NOT NULL DEFAULT 'creating' CHECK (state IN ('creating', 'ready', 'failed')),
    failure text,
    -- Why a periodic one is kept: 'recent' or 'daily'.
    retention_tier text,
    -- From here on, set when it becomes ready.
    capture_id uuid REFERENCES captures,
    template text,
    template_digest text,
    disk_mib integer,
    env jsonb,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX snapshots_by_org ON snapshots (org_id, id);
CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox_id, id);
CREATE INDEX snapshots_by_capture ON snapshots (capture_id);

-- An open stream or connection, which keeps its sandbox from counting as idle. The api renews it.
CREATE TABLE idle_holds (
    id uuid PRIMARY KEY,
    sandbox_id uuid NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    expires_at timestamptz NOT NULL
);
CREATE INDEX idle_holds_by_sandbox ON idle_holds (sandbox_id);

-- A verb's `args`, and what it leaves in `result`:
--
--   suspend               {"durable"?: true}, to end only once the capture is durable
--   snapshot, checkpoint  {"snapshot_id", "durable"?}
--   rollback              {"snapshot", "auto_restart"}; a label, a bare id, '@last' or '@last-durable'
--   fork                  {"children": [id]}, inserted as 'creating' and with no operation;
--                         the result is {"children": [id]}, those that ran
--   update                {"metadata"?, "lifecycle"?, "network_policy"?: policy or null,
--                          "resources"?: {"vcpus"?, "memory_mib"?}}; the node is always told the network
--   enable_snapshots      the schedule
--
-- create, delete, pause, resume, restore, wake, stop, start, kill and disable_snapshots have none.
-- A sandbox that is inserted with a `capture_id` is created from that capture.
ALTER TABLE operations
    ADD args jsonb NOT NULL DEFAULT '{}',
    ADD result jsonb,
    -- Who asked: 'user', 'access' (a wake on access), 'idle', 'schedule', 'fork' or 'stack'.
    ADD origin text NOT NULL DEFAULT 'user',
    -- The sandbox's state when the operation was first claimed.
    ADD from_state text,
    -- The capture that it takes or goes back to, which is kept until it ends.
    ADD capture_id uuid;

-- Rises, within one sandbox, in the order of the commits.
ALTER TABLE operation_events ADD position bigint GENERATED ALWAYS AS IDENTITY;

-- Joins the sandbox's last operation if that is an equal wake or delete that has not ended. Returns
-- the operation's id.
CREATE FUNCTION enqueue_operation(sandbox uuid, new_id uuid, new_verb text, new_args jsonb,
                                  new_origin text) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    org uuid;
    last operations;
BEGIN
    SELECT org_id INTO STRICT org FROM sandboxes WHERE id = sandbox FOR NO KEY UPDATE;
    IF new_verb IN ('wake', 'delete') THEN
        SELECT * INTO last FROM operations WHERE sandbox_id = sandbox
        ORDER BY position DESC LIMIT 1;
        IF last.verb = new_verb AND last.completed_at IS NULL AND last.origin <> 'idle' THEN
            RETURN last.id;
        END IF;
    END IF;
    INSERT INTO operations (id, org_id, sandbox_id, verb, args, origin)
    VALUES (new_id, org, sandbox, new_verb, new_args, new_origin);
    RETURN new_id;
END $$;

CREATE FUNCTION severity(action_or_state text) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN action_or_state IN ('pause', 'pausing', 'paused') THEN 1
                WHEN action_or_state IN ('suspend', 'suspending', 'suspended') THEN 2
                WHEN action_or_state IN ('stop', 'stopping', 'stopped', 'failed') THEN 3
                WHEN action_or_state IN ('delete', 'deleting', 'deleted') THEN 4
                ELSE 0 END
$$;

-- The idle rule that acts next if nothing else happens, or no row. Of those that are due, it is the
-- most severe.
CREATE FUNCTION next_idle_rule(s sandboxes) RETURNS TABLE (due_at timestamptz, action text)
LANGUAGE sql STABLE AS $$
    SELECT due.at, stage.action
    FROM jsonb_to_recordset(s.lifecycle->'stages')
             AS stage (source text, after_s bigint, max_extension_s bigint, action text),
         LATERAL (SELECT stage.after_s * interval '1 s' + CASE stage.source
             WHEN 'access' THEN s.accessed_at
             WHEN 'command' THEN s.command_at
             ELSE greatest(s.accessed_at, least(s.guest_active_at,
                           s.accessed_at + stage.max_extension_s * interval '1 s'))
             END) AS due (at)
    WHERE severity(stage.action) > severity(s.state)
    ORDER BY greatest(due.at, now()), severity(stage.action) DESC LIMIT 1
$$;

-- For `spaceport down` and `up`. Each queues operations, with the origin 'stack', and returns how
-- many sandboxes they are for. Call park_sandboxes() until no operation is open and it returns 0.
CREATE FUNCTION park_sandboxes() RETURNS bigint LANGUAGE sql AS $$
    WITH parked AS (
        UPDATE sandboxes s SET parked_from = coalesce(parked_from, state)
        WHERE state IN ('running', 'paused') AND NOT EXISTS
            (SELECT FROM operations WHERE sandbox_id = s.id AND completed_at IS NULL)
        RETURNING id)
    SELECT count(enqueue_operation(id, uuid7(), 'suspend', '{}', 'stack')) FROM parked
$$;

CREATE FUNCTION unpark_sandboxes() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    s sandboxes;
    total bigint := 0;
BEGIN
    FOR s IN SELECT * FROM sandboxes WHERE parked_from IS NOT NULL ORDER BY id FOR NO KEY UPDATE LOOP
        UPDATE sandboxes SET parked_from = NULL WHERE id = s.id;
        CONTINUE WHEN severity(s.state) > severity('suspended');
        PERFORM enqueue_operation(s.id, uuid7(), 'wake', '{}', 'stack');
        IF s.parked_from = 'paused' THEN
            PERFORM enqueue_operation(s.id, uuid7(), 'pause', '{}', 'stack');
        END IF;
        total := total + 1;
    END LOOP;
    RETURN total;
END $$;
