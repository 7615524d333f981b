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
    state text NOT NULL DEFAULT 'ready' CHECK (state IN ('ready', 'purging')),
    node_id uuid,
    vcpus integer NOT NULL,
    memory_mib integer NOT NULL,
    size_bytes bigint,
    -- When all of it was in the object store.
    durable_at timestamptz,
    -- Why the last upload failed.
    upload_problem text,
    upload_attempts integer NOT NULL DEFAULT 0,
    -- Nobody may upload or purge it before this: the end of a lease, or of the pause before a retry.
    held_until timestamptz,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX captures_to_upload ON captures (id) WHERE state = 'ready' AND durable_at IS NULL;
CREATE INDEX captures_to_purge ON captures (id) WHERE state = 'purging';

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
    ADD guest_sample_due_at timestamptz,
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
CREATE INDEX sandboxes_by_sample_due ON sandboxes (guest_sample_due_at)
    WHERE guest_sample_due_at IS NOT NULL;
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

-- The captures that must become durable, and are not yet.
CREATE VIEW pending_uploads AS
SELECT * FROM captures c WHERE state = 'ready' AND durable_at IS NULL
    AND (EXISTS (SELECT FROM sandboxes WHERE capture_id = c.id)
         OR EXISTS (SELECT FROM snapshots WHERE capture_id = c.id AND kind <> 'checkpoint'));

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
--                          "resources"?: {"vcpus"?, "memory_mib"?}}; {} tells the node the network
--   enable_snapshots      the schedule
--
-- create, delete, pause, resume, restore, wake, stop, start, kill and disable_snapshots have none.
-- A sandbox that is inserted with a `capture_id` is created from that capture.
ALTER TABLE operations
    ADD args jsonb NOT NULL DEFAULT '{}',
    ADD result jsonb,
    -- Who asked: 'user', 'access' (a wake on access), 'idle', 'schedule', 'fork' or 'stack'.
    ADD origin text NOT NULL DEFAULT 'user',
    -- What it goes on with, once its own verb is done; see services/scheduler/state_machine.c.
    ADD next_verb text,
    -- The state in which the verb found the sandbox.
    ADD from_state text,
    -- The capture that it takes or goes back to, which is kept until it ends.
    ADD capture_id uuid;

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

CREATE FUNCTION is_passing(state text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT state NOT IN ('running', 'paused', 'suspended', 'stopped', 'failed', 'deleted')
$$;

CREATE FUNCTION is_held(sandbox uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM idle_holds WHERE sandbox_id = sandbox AND expires_at > now())
$$;

CREATE FUNCTION has_open_operation(sandbox uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM operations WHERE sandbox_id = sandbox AND completed_at IS NULL);
END $$;

-- The idle clocks only move forward, so the time found here stays early enough.
CREATE FUNCTION plan_timers() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.idle_check_at := CASE WHEN NOT is_passing(NEW.state)
                              THEN (SELECT due_at FROM next_idle_rule(NEW)) END;
    NEW.guest_sample_due_at := CASE WHEN NEW.state = 'running'
        AND NEW.lifecycle @> '{"stages": [{"source": "guest"}]}' THEN now() END;
    RETURN NEW;
END $$;

CREATE TRIGGER sandbox_timers BEFORE UPDATE OF state, lifecycle ON sandboxes
    FOR EACH ROW EXECUTE FUNCTION plan_timers();

-- Captures that have lost a reference, so that finding those with none takes no scan.
CREATE TABLE released_captures (id uuid NOT NULL);

CREATE FUNCTION release_capture() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO released_captures VALUES ((to_jsonb(OLD)->>TG_ARGV[0])::uuid);
    RETURN NULL;
END $$;

CREATE TRIGGER capture_replaced AFTER UPDATE OF capture_id ON sandboxes FOR EACH ROW
    WHEN (OLD.capture_id IS NOT NULL AND OLD.capture_id IS DISTINCT FROM NEW.capture_id)
    EXECUTE FUNCTION release_capture('capture_id');
CREATE TRIGGER fallback_replaced AFTER UPDATE OF fallback_capture_id ON sandboxes FOR EACH ROW
    WHEN (OLD.fallback_capture_id IS NOT NULL
          AND OLD.fallback_capture_id IS DISTINCT FROM NEW.fallback_capture_id)
    EXECUTE FUNCTION release_capture('fallback_capture_id');
CREATE TRIGGER snapshot_deleted AFTER DELETE ON snapshots FOR EACH ROW
    WHEN (OLD.capture_id IS NOT NULL) EXECUTE FUNCTION release_capture('capture_id');
CREATE TRIGGER operation_ended AFTER UPDATE OF completed_at ON operations FOR EACH ROW
    WHEN (OLD.capture_id IS NOT NULL) EXECUTE FUNCTION release_capture('capture_id');
CREATE INDEX operations_by_capture ON operations (capture_id)
    WHERE capture_id IS NOT NULL AND completed_at IS NULL;

-- While a stack is going down no timer fires, and no operation waits for an upload. `spaceport down`
-- calls going_down() again and again, so the effect ends by itself if that is killed.
CREATE TABLE shutdown (only_row boolean PRIMARY KEY DEFAULT true, until timestamptz NOT NULL);

CREATE FUNCTION going_down() RETURNS boolean LANGUAGE sql AS $$
    INSERT INTO shutdown (until) VALUES (now() + interval '1 min')
    ON CONFLICT (only_row) DO UPDATE SET until = excluded.until RETURNING true
$$;

-- Whom an operation has kept waiting for ten seconds: 'delete', 'other' or NULL. A delete does not
-- count while a snapshot or a fork is ahead of it, since what those make outlives the sandbox.
CREATE FUNCTION kept_waiting_by(o operations) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF o.next_verb = 'upload' AND EXISTS (SELECT FROM shutdown WHERE until > now()) THEN
        RETURN 'other';
    END IF;
    RETURN (SELECT min(CASE WHEN later.verb = 'delete' AND NOT EXISTS (
                SELECT FROM operations ahead
                WHERE ahead.sandbox_id = o.sandbox_id AND ahead.completed_at IS NULL
                      AND ahead.position < later.position
                      AND coalesce(ahead.next_verb, ahead.verb) IN ('snapshot', 'fork', 'children')
                      AND ahead.origin = 'user')
            THEN 'delete' ELSE 'other' END)
            FROM operations later
            WHERE later.sandbox_id = o.sandbox_id AND later.completed_at IS NULL
                  AND later.position > o.position
                  AND greatest(later.created_at, o.started_at) < now() - interval '10 s');
END $$;

-- Claims a sandbox's next operation, and puts the sandbox in the state that `passing_states`,
-- {verb: {state or "*": passing state or null}}, has for it. Gives no row if there is none to claim now.
-- `moot` is a timer's operation whose reason has gone since it was queued.
CREATE FUNCTION claim_operation(sandbox uuid, node uuid, lease_ms integer, passing_states jsonb)
RETURNS TABLE (o operations, s sandboxes, saved captures, network jsonb, state_changed boolean,
               moot boolean, kept_waiting text) LANGUAGE plpgsql AS $$
DECLARE
    step text;
    passing text;
BEGIN
    SELECT * INTO s FROM sandboxes WHERE id = sandbox AND has_open_operation(id) FOR NO KEY UPDATE;
    SELECT * INTO o FROM operations WHERE sandbox_id = s.id AND completed_at IS NULL
    ORDER BY position LIMIT 1;
    -- A fork's child has no create until its parent has been captured.
    IF NOT FOUND OR o.held_until > now()
       OR (s.state = 'creating' AND o.verb NOT IN ('create', 'delete')) THEN
        RETURN;
    END IF;

    step := coalesce(o.next_verb, o.verb);
    moot := o.next_verb IS NULL AND NOT is_passing(s.state) AND o.origin = 'idle';
    IF moot THEN
        moot := is_held(sandbox) OR NOT EXISTS (SELECT FROM next_idle_rule(s)
            WHERE due_at <= now() AND severity(action) >= severity(step));
    END IF;
    UPDATE operations SET state = 'running', attempts = attempts + 1, progress = '',
        held_until = now() + lease_ms * interval '1 ms', started_at = coalesce(started_at, now()),
        from_state = coalesce(CASE WHEN is_passing(s.state) THEN from_state END, s.state),
        updated_at = now()
    WHERE id = o.id RETURNING * INTO o;

    IF NOT moot THEN
        passing := coalesce(passing_states->step->o.from_state, passing_states->step->'*') #>> '{}';
    END IF;
    state_changed := coalesce(passing <> s.state, false);
    IF passing IN ('creating', 'restoring', 'starting') AND node IS NOT NULL THEN
        s.node_id := node;
        s.template_digest := coalesce(s.template_digest, resolve_template(s.template));
    END IF;
    UPDATE sandboxes SET generation = generation + 1, state = coalesce(passing, state),
        node_id = s.node_id, template_digest = s.template_digest,
        updated_at = CASE WHEN state_changed THEN now() ELSE updated_at END
    WHERE id = sandbox RETURNING * INTO s;

    IF s.capture_id IS NOT NULL THEN
        SELECT * INTO saved FROM captures WHERE id = s.capture_id;
    END IF;
    IF passing IN ('creating', 'restoring', 'starting') THEN
        network := network_of(s);
        -- A node has less to do for a network that it knows to be closed.
        IF network->'policy' = 'null' AND network->'profiles' = '[]' THEN
            network := NULL;
        END IF;
    END IF;
    IF o.attempts > 1 THEN
        kept_waiting := kept_waiting_by(o);
    END IF;
    RETURN NEXT;
END $$;

-- Queues the idle actions and periodic snapshots that are due, up to `batch` of each. Gives a row for
-- each sandbox that it has looked at.
CREATE FUNCTION fire_timers(batch integer) RETURNS TABLE (sandbox uuid, fired text)
LANGUAGE plpgsql AS $$
DECLARE
    s sandboxes;
    rule record;
    snapshot uuid;
BEGIN
    IF EXISTS (SELECT FROM shutdown WHERE until > now()) THEN
        RETURN;
    END IF;
    FOR s IN SELECT * FROM sandboxes WHERE idle_check_at <= now() ORDER BY idle_check_at LIMIT batch
             FOR NO KEY UPDATE SKIP LOCKED LOOP
        -- A guest that could not be sampled of late may have been busy all along.
        IF s.guest_sample_due_at IS NOT NULL
           AND coalesce((s.guest_sample->>'at')::timestamptz, '-infinity') < now() - interval '1 s' * (
               SELECT least(90, min(after_s) / 2.0) FROM jsonb_to_recordset(s.lifecycle->'stages')
                   AS stage (source text, after_s bigint) WHERE source = 'guest') THEN
            s.guest_active_at := now();
        END IF;
        SELECT * INTO rule FROM next_idle_rule(s);
        sandbox := s.id;
        fired := NULL;
        IF rule.due_at <= now() THEN
            rule.due_at := now() + interval '1 s';
            IF NOT (is_passing(s.state) OR is_held(s.id) OR has_open_operation(s.id)
                    OR (s.state = 'suspended' AND s.parked_from IS NOT NULL)
                    OR EXISTS (SELECT FROM operations
                               WHERE sandbox_id = s.id AND origin = 'idle'
                                     AND state IN ('failed', 'expired')
                                     AND completed_at > now() - interval '1 min')) THEN
                fired := rule.action;
                PERFORM enqueue_operation(s.id, uuid7(), fired, '{}', 'idle');
            END IF;
        END IF;
        UPDATE sandboxes SET idle_check_at = rule.due_at WHERE id = s.id;
        RETURN NEXT;
    END LOOP;

    FOR s IN SELECT * FROM sandboxes WHERE snapshot_due_at <= now() ORDER BY snapshot_due_at
             LIMIT batch FOR NO KEY UPDATE SKIP LOCKED LOOP
        sandbox := s.id;
        fired := NULL;
        s.snapshot_due_at := now() + (s.snapshot_schedule->>'interval_s')::bigint * interval '1 s';
        IF has_open_operation(s.id) THEN
            s.snapshot_due_at := now() + interval '1 s';
        ELSIF s.state = 'running' THEN
            fired := 'snapshot';
            INSERT INTO snapshots (id, org_id, sandbox_id, kind)
            VALUES (uuid7(), s.org_id, s.id, 'periodic') RETURNING id INTO snapshot;
            PERFORM enqueue_operation(s.id, uuid7(), fired,
                                      jsonb_build_object('snapshot_id', snapshot), 'schedule');
        END IF;
        UPDATE sandboxes SET snapshot_due_at = s.snapshot_due_at WHERE id = s.id;
        RETURN NEXT;
    END LOOP;
END $$;

-- For `spaceport down` and `up`. Each queues operations, with the origin 'stack', and returns how
-- many sandboxes they are for. Call park_sandboxes() until no operation is open and it returns 0.
CREATE FUNCTION park_sandboxes() RETURNS bigint LANGUAGE sql AS $$
    WITH parked AS (
        UPDATE sandboxes s SET parked_from = coalesce(parked_from, state)
        WHERE state IN ('running', 'paused') AND NOT has_open_operation(id)
        RETURNING id)
    SELECT count(enqueue_operation(id, uuid7(), 'suspend', '{}', 'stack')) FROM parked
$$;

CREATE FUNCTION unpark_sandboxes() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    s sandboxes;
    total bigint := 0;
BEGIN
    DELETE FROM shutdown;
    FOR s IN SELECT * FROM sandboxes WHERE parked_from IS NOT NULL ORDER BY id FOR NO KEY UPDATE LOOP
        UPDATE sandboxes SET parked_from = NULL WHERE id = s.id;
        CONTINUE WHEN severity(s.state) > severity('suspended');
        -- Nobody could have used it meanwhile, so a rule that fell due starts afresh.
        s.state := s.parked_from;
        UPDATE sandboxes SET accessed_at = now(), command_at = now()
        WHERE id = s.id AND EXISTS (SELECT FROM next_idle_rule(s) WHERE due_at <= now());
        PERFORM enqueue_operation(s.id, uuid7(), 'wake', '{}', 'stack');
        IF s.parked_from = 'paused' THEN
            PERFORM enqueue_operation(s.id, uuid7(), 'pause', '{}', 'stack');
        END IF;
        total := total + 1;
    END LOOP;
    RETURN total;
END $$;
