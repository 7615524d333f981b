-- Several nodes: their registration and leases, drains, and recovery when one is lost.

-- A row is never deleted: it is what tells a node that comes back to end its VMs.
ALTER TABLE nodes DROP CONSTRAINT nodes_state_check,
    -- An 'unreachable' node keeps its sandboxes. A 'lost' one has had them taken away.
    ADD CHECK (state IN ('starting', 'ready', 'unreachable', 'lost')),
    -- These two are NULL for the one node that a scheduler follows, which has no lease.
    ADD store_address text,
    -- The longest that the node may run guests for, from `last_heartbeat`.
    ADD lease_ms integer,
    -- Rises each time that it is lost.
    ADD epoch bigint NOT NULL DEFAULT 0,
    -- Changes when its vm-manager is started.
    ADD boot_id text,
    ADD cpu_model text,
    ADD cpu_count integer,
    ADD vmm_version text,
    -- [{digest, vcpus, memory_mib, disk_mib, ready, warming, problem}]
    ADD pools jsonb NOT NULL DEFAULT '[]',
    -- Of its store, and NULL until that has been asked: the digests of its own images, those of all
    -- that it has an image or a base snapshot of, and its rows of base_snapshots.
    ADD images jsonb,
    ADD templates jsonb,
    ADD bases jsonb,
    -- When it is next compared with the database.
    ADD sync_due_at timestamptz NOT NULL DEFAULT now(),
    ADD scheduling_status text NOT NULL DEFAULT 'active'
        CHECK (scheduling_status IN ('active', 'cordoned', 'draining', 'terminated')),
    -- While it is 'draining': how, since when, and whether the node itself asked.
    ADD drain_mode text CHECK (drain_mode IN ('gentle', 'forced')),
    ADD drain_started_at timestamptz,
    ADD drains_itself boolean NOT NULL DEFAULT false,
    -- All that the api needs to reach its vm-manager, and to be sure that it has.
    ADD route text NOT NULL GENERATED ALWAYS AS (name || E'\n' || address) STORED,
    -- Whether a sandbox may be placed on it.
    ADD takes_work boolean NOT NULL
        GENERATED ALWAYS AS (state IN ('starting', 'ready') AND scheduling_status = 'active') STORED;

-- What a 'full' capture needs of a node that is to restore it, as far as is known.
ALTER TABLE captures ADD runtime text, ADD cpu_model text, ADD vmm_version text;

CREATE FUNCTION describe_capture() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    SELECT runtime, cpu_model, vmm_version INTO NEW.runtime, NEW.cpu_model, NEW.vmm_version
    FROM nodes WHERE id = NEW.node_id;
    RETURN NEW;
END $$;

CREATE TRIGGER capture_described BEFORE INSERT ON captures FOR EACH ROW
    WHEN (NEW.type = 'full') EXECUTE FUNCTION describe_capture();

-- `r` has what a node reports, and where it is.
CREATE FUNCTION record_node(r nodes) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO nodes AS n (id, name, address, store_address, lease_ms, epoch, boot_id, runtime, state,
                            problem, cpu_model, cpu_count, vmm_version, memory_limit_mib,
                            memory_committed_mib, sandbox_count, warm_count, pools, last_heartbeat)
    VALUES (r.id, r.name, r.address, r.store_address, r.lease_ms, coalesce(r.epoch, 0), r.boot_id,
            r.runtime, r.state, r.problem, r.cpu_model, r.cpu_count, r.vmm_version, r.memory_limit_mib,
            r.memory_committed_mib, r.sandbox_count, r.warm_count, r.pools, clock_timestamp())
    ON CONFLICT (id) DO UPDATE SET name = r.name, address = r.address, store_address = r.store_address,
        lease_ms = r.lease_ms, epoch = greatest(n.epoch, r.epoch), boot_id = r.boot_id,
        runtime = r.runtime, state = r.state, problem = r.problem, cpu_model = r.cpu_model,
        cpu_count = r.cpu_count, vmm_version = r.vmm_version, memory_limit_mib = r.memory_limit_mib,
        memory_committed_mib = r.memory_committed_mib, sandbox_count = r.sandbox_count,
        warm_count = r.warm_count, pools = r.pools, last_heartbeat = clock_timestamp();
END $$;

-- The node that a scheduler follows has replaced any other at its address.
CREATE FUNCTION record_followed_node(report jsonb, followed text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r nodes := jsonb_populate_record(NULL::nodes, report);
BEGIN
    r.address := followed;
    PERFORM record_node(r);
    UPDATE nodes SET state = 'unreachable' WHERE id <> r.id AND state IN ('starting', 'ready');
END $$;

-- `report` has columns of the node's row, and `failed` the sandboxes whose VMs have ended. Unless the
-- node is refused, or `current_epoch` is above its own, its lease is renewed. `is_checked` says that a
-- certificate vouches for the name.
CREATE FUNCTION take_heartbeat(report jsonb, failed jsonb, is_checked boolean, OUT refusal text,
                               OUT current_epoch bigint, OUT is_back boolean) LANGUAGE plpgsql AS $$
DECLARE
    r nodes := jsonb_populate_record(NULL::nodes, report);
    n nodes;
BEGIN
    SELECT * INTO n FROM nodes WHERE id = r.id FOR NO KEY UPDATE;
    current_epoch := greatest(n.epoch, r.epoch);
    -- Without certificates a host may be renamed, but two hosts with one id must not take turns.
    IF lower(n.name) <> lower(r.name)
       AND (is_checked OR n.last_heartbeat > now() - n.lease_ms * interval '1 ms') THEN
        refusal := format('the id %s belongs to the node %s, not to %s', n.id, n.name, r.name);
    ELSIF n.scheduling_status = 'terminated' AND current_epoch = r.epoch THEN
        refusal := 'the node has been terminated; `spaceport node undrain` lets it back in';
    END IF;
    IF refusal IS NOT NULL OR current_epoch > r.epoch THEN
        RETURN;
    END IF;

    PERFORM record_node(r);
    is_back := n.state IN ('unreachable', 'lost') OR n.boot_id <> r.boot_id;
    IF n.drains_itself AND n.boot_id <> r.boot_id THEN
        PERFORM set_scheduling(r.id, 'active', NULL, true);
    END IF;
    IF is_back OR failed <> '[]' AND EXISTS (
        SELECT FROM sandboxes WHERE id = ANY (ARRAY(SELECT jsonb_array_elements_text(failed)::uuid))
            AND node_id = r.id AND state IN ('running', 'paused')) THEN
        UPDATE nodes SET sync_due_at = now() WHERE id = r.id;
    END IF;
END $$;

-- `base_snapshots` is what any node has.
CREATE FUNCTION record_inventory(node uuid, new_images jsonb, new_bases jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE nodes SET images = new_images, bases = new_bases, templates = (
        SELECT coalesce(jsonb_agg(digest), '[]') FROM (
            SELECT jsonb_array_elements(new_images) UNION
            SELECT jsonb_array_elements(new_bases)->'digest') AS had (digest))
    WHERE id = node AND (images, bases) IS DISTINCT FROM (new_images, new_bases);
    IF FOUND THEN
        PERFORM pg_advisory_xact_lock(hashtext('base snapshots'));
        WITH seen AS (SELECT b.* FROM nodes, jsonb_populate_recordset(NULL::base_snapshots, bases) b
                      WHERE state IN ('starting', 'ready')),
             gone AS (DELETE FROM base_snapshots WHERE id NOT IN (SELECT id FROM seen))
        INSERT INTO base_snapshots SELECT * FROM seen ON CONFLICT DO NOTHING;
    END IF;
END $$;

-- Captures whose rows are gone, and of which other nodes may still have a copy.
CREATE TABLE purged_captures (id uuid PRIMARY KEY, purged_at timestamptz NOT NULL DEFAULT now());
CREATE INDEX purged_captures_by_age ON purged_captures (purged_at);

-- Drains. A sandbox has one more verb, 'migrate', whose `args` are {"from": node, "paused"?,
-- "stays"?: why}, and whose origin is 'drain'. It is `parked_from` its state meanwhile, so that its
-- run does not end.

-- Returns whether there is such a node. What a node asks for itself never overrules an operator.
CREATE FUNCTION set_scheduling(node uuid, status text, mode text, by_itself boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE nodes SET scheduling_status = status, drain_mode = mode,
        drains_itself = by_itself AND status = 'draining' AND (drains_itself OR scheduling_status = 'active'),
        drain_started_at = CASE WHEN status = 'draining' THEN coalesce(drain_started_at, now()) END
    WHERE id = node AND (NOT by_itself OR CASE status
        WHEN 'active' THEN drains_itself
        ELSE scheduling_status <> 'terminated' AND drain_mode IS DISTINCT FROM 'forced' END);
    RETURN EXISTS (SELECT FROM nodes WHERE id = node);
END $$;

-- All that a draining node alone has must become durable, checkpoints included.
CREATE OR REPLACE VIEW pending_uploads AS
SELECT * FROM captures c WHERE state = 'ready' AND durable_at IS NULL
    AND (durable_holders > 0 OR EXISTS (SELECT FROM sandboxes WHERE capture_id = c.id)
         OR EXISTS (SELECT FROM snapshots WHERE capture_id = c.id AND kind <> 'checkpoint')
         OR node_id IN (SELECT id FROM nodes WHERE scheduling_status = 'draining'));

-- The sandboxes that a drain still has to deal with, and how the last try at each has failed.
CREATE FUNCTION left_on(n nodes)
RETURNS TABLE (id uuid, state text, is_helper boolean, is_build boolean, is_busy boolean,
               is_moving boolean, problem text, failed_verb text, failed_at timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT s.id, s.state, s.helper_of IS NOT NULL,
           EXISTS (SELECT FROM build_sandboxes WHERE sandbox_id = s.id), pending.some_open, pending.ours,
           last.error_message, last.verb, last.completed_at
    FROM sandboxes s,
        LATERAL (SELECT count(*) > 0 AS some_open, count(*) FILTER (WHERE origin = 'drain') > 0 AS ours
                 FROM operations WHERE sandbox_id = s.id AND completed_at IS NULL) pending
        LEFT JOIN LATERAL (SELECT * FROM operations
                           WHERE sandbox_id = s.id AND origin = 'drain' AND state IN ('failed', 'expired')
                                 AND completed_at >= n.drain_started_at
                           ORDER BY position DESC LIMIT 1) last ON true
    WHERE s.node_id = n.id AND s.state <> 'deleted'
          AND (s.state NOT IN ('suspended', 'stopped', 'failed') OR s.parked_from IS NOT NULL AND pending.ours)
$$;

-- Queues the next moves off the draining nodes, and gives their sandboxes. A build's sandbox is left
-- to finish its step.
CREATE FUNCTION advance_drains(at_once integer) RETURNS SETOF uuid LANGUAGE plpgsql AS $$
DECLARE
    n nodes;
    s record;
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtext('drains')) THEN
        RETURN;
    END IF;
    FOR n IN SELECT * FROM nodes WHERE scheduling_status = 'draining' AND state IN ('starting', 'ready') LOOP
        FOR s IN WITH waiting AS (SELECT * FROM left_on(n))
                 SELECT *, n.drain_mode = 'forced' AND failed_verb = 'migrate' AS must_rest FROM waiting
                 WHERE state IN ('running', 'paused') AND NOT is_busy AND NOT is_build
                       AND (failed_at IS NULL OR failed_at < now() - interval '30 s'
                            OR n.drain_mode = 'forced' AND failed_verb = 'migrate')
                 ORDER BY failed_at NULLS FIRST, id
                 LIMIT greatest(0, at_once - (SELECT count(*) FROM waiting WHERE is_moving)) LOOP
            PERFORM FROM sandboxes WHERE id = s.id FOR NO KEY UPDATE SKIP LOCKED;
            CONTINUE WHEN NOT FOUND OR has_open_operation(s.id);
            PERFORM enqueue_operation(s.id, uuid7(),
                CASE WHEN s.is_helper THEN 'delete' WHEN s.must_rest THEN 'suspend' ELSE 'migrate' END,
                jsonb_build_object('from', n.id), 'drain');
            RETURN NEXT s.id;
        END LOOP;
    END LOOP;
END $$;

-- {"phase", "sandboxes_left", "uploads_left", "problems": [{"sandbox_id", "message"}]}
CREATE FUNCTION drain_progress(n nodes) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    vms record;
    uploads record;
BEGIN
    IF n.scheduling_status <> 'draining' THEN
        RETURN '{"phase": "none", "sandboxes_left": 0, "uploads_left": 0, "problems": []}';
    END IF;
    SELECT count(*) AS total,
           count(*) FILTER (WHERE problem IS NOT NULL AND NOT is_moving
                            AND (n.drain_mode = 'gentle' OR failed_verb <> 'migrate')) AS stuck,
           (array_agg(jsonb_build_object('sandbox_id', id, 'message', problem) ORDER BY id)
                FILTER (WHERE problem IS NOT NULL))[1:20] AS problems
    INTO vms FROM left_on(n);
    SELECT count(*) AS total, count(*) FILTER (WHERE upload_attempts >= 3) AS stuck,
           min(upload_problem) AS problem
    INTO uploads FROM captures WHERE node_id = n.id AND state = 'ready' AND durable_at IS NULL;
    IF uploads.problem IS NOT NULL THEN
        vms.problems := vms.problems || jsonb_build_object(
            'sandbox_id', NULL, 'message', 'a snapshot cannot be uploaded: ' || uploads.problem);
    END IF;
    RETURN jsonb_build_object(
        'phase', CASE WHEN vms.total + uploads.total = 0 THEN 'drained'
                      WHEN vms.total = vms.stuck AND uploads.total = uploads.stuck THEN 'blocked'
                      ELSE 'draining' END,
        'sandboxes_left', vms.total, 'uploads_left', uploads.total,
        'problems', coalesce(to_jsonb(vms.problems), '[]'));
END $$;

CREATE FUNCTION end_migration() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE sandboxes SET parked_from = NULL WHERE id = NEW.sandbox_id AND parked_from IS NOT NULL;
    RETURN NULL;
END $$;

CREATE TRIGGER migration_ended AFTER UPDATE OF completed_at ON operations FOR EACH ROW
    WHEN (NEW.verb = 'migrate') EXECUTE FUNCTION end_migration();

CREATE OR REPLACE FUNCTION readiness(s sandboxes) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF s.state = 'running' THEN
        RETURN 'running';
    ELSIF s.state = 'stopped' AND EXISTS (
        SELECT FROM operations WHERE sandbox_id = s.id AND completed_at IS NULL
        AND verb = 'recover' AND args->'auto_restart' = 'true') THEN
        RETURN 'coming';
    ELSIF severity(s.state) > severity('suspended') THEN
        RETURN 'ended';
    ELSIF severity(s.state) = 0 OR EXISTS (
        SELECT FROM operations WHERE sandbox_id = s.id AND completed_at IS NULL
        AND (verb IN ('wake', 'resume', 'restore')
             OR verb IN ('checkpoint', 'migrate') AND from_state = 'running'
             OR verb = 'migrate' AND s.parked_from = 'running'
             OR verb IN ('rollback', 'recover') AND args->'auto_restart' = 'true')) THEN
        RETURN 'coming';
    END IF;
    RETURN 'asleep';
END $$;

-- Recovery. A sandbox has one more verb, 'recover', whose `args` are {"recovery", "auto_restart"}, and
-- whose origin is 'recovery'.

ALTER TABLE sandboxes
    -- Its snapshots from before this are of a past that a rollback or a recovery has undone.
    ADD rewound_at timestamptz,
    -- A capture that its volumes are ahead of. It is booted with them, and never restored.
    ADD outgrown_capture_id uuid,
    -- {"node_id", "outcome": "recovered" | "failed", "keeps_memory", "lost_from", "lost_until", "message"}
    ADD last_recovery jsonb;

-- The newest durable state of its own past, or a row of NULLs.
CREATE FUNCTION last_durable(s sandboxes) RETURNS captures LANGUAGE sql AS $$
    WITH taken AS (SELECT capture_id FROM snapshots
                   WHERE sandbox_id = s.id AND state = 'ready' AND coalesce(created_at > s.rewound_at, true)
                   FOR KEY SHARE)
    SELECT * FROM captures
    WHERE id IN (SELECT * FROM taken UNION ALL VALUES (s.capture_id), (s.fallback_capture_id))
          AND state = 'ready' AND durable_at IS NOT NULL
    ORDER BY created_at DESC LIMIT 1
$$;

-- Takes each volume that the sandbox writes to back to its newest durable state. Returns whether one of
-- those is later than the capture's copy, which must then not be restored over it.
CREATE FUNCTION rewind_volumes(sandbox uuid, capture uuid) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    v record;
    newest uuid;
    has_later boolean := false;
BEGIN
    FOR v IN SELECT volumes.*, p.part_id FROM volume_mounts m JOIN volumes ON id = m.volume_id
                 LEFT JOIN capture_parts p ON p.capture_id = capture AND p.drive = m.drive
             WHERE m.sandbox_id = sandbox AND NOT m.read_only ORDER BY id FOR NO KEY UPDATE OF volumes LOOP
        SELECT id INTO newest FROM captures
        WHERE id IN (v.capture_id, v.fallback_capture_id, v.part_id) AND durable_at IS NOT NULL
        ORDER BY created_at DESC LIMIT 1;
        UPDATE volumes SET capture_id = newest, fallback_capture_id = NULL
        WHERE id = v.id AND capture_id <> newest;
        has_later := has_later OR coalesce(newest <> v.part_id, false);
    END LOOP;
    RETURN has_later;
END $$;

CREATE OR REPLACE FUNCTION mounts_for_operation(s sandboxes, operation uuid) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM volume_mounts WHERE sandbox_id = s.id) THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT json_agg(json_build_object(
                'drive', m.drive, 'size_mib', m.size_mib, 'path', m.path, 'read_only', m.read_only,
                'source', coalesce(p.part_id, v.capture_id), 'is_part', p.part_id IS NOT NULL,
                'save_as', part_id(operation, m.drive), 'waits_for', (
                    SELECT sandbox_id FROM volume_mounts e
                    WHERE e.volume_id = m.volume_id AND e.position < m.position AND p.part_id IS NULL
                          AND NOT (e.read_only AND m.read_only) LIMIT 1)) ORDER BY m.drive)
            FROM volume_mounts m LEFT JOIN volumes v ON v.id = m.volume_id
                LEFT JOIN capture_parts p ON p.capture_id = s.capture_id AND p.drive = m.drive
                    AND (m.read_only OR p.capture_id IS DISTINCT FROM s.outgrown_capture_id)
            WHERE m.sandbox_id = s.id);
END $$;

-- For a locked sandbox whose VM, which `was` running or paused, is lost with its node. Returns the outcome.
CREATE FUNCTION recover_sandbox(s sandboxes, was text, n nodes) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    c captures := last_durable(s);
    until timestamptz := least(now(), n.last_heartbeat + coalesce(n.lease_ms, 0) * interval '1 ms');
    since timestamptz := coalesce(c.created_at, s.created_at);
    why_not text;
    recovery jsonb;
    restarts boolean;
    is_outgrown boolean := false;
    keeps_memory boolean;
BEGIN
    why_not := CASE
        WHEN c.id IS NULL THEN 'it had no durable snapshot'
        WHEN s.helper_of IS NOT NULL OR EXISTS (SELECT FROM build_sandboxes WHERE sandbox_id = s.id)
            THEN 'such a sandbox is not recovered' END;
    IF why_not IS NULL THEN
        is_outgrown := rewind_volumes(s.id, c.id);
    END IF;
    keeps_memory := why_not IS NULL AND c.type = 'full' AND NOT is_outgrown;
    recovery := jsonb_build_object(
        'node_id', n.id, 'outcome', CASE WHEN why_not IS NULL THEN 'recovered' ELSE 'failed' END,
        'keeps_memory', keeps_memory, 'lost_from', rfc3339(since), 'lost_until', rfc3339(until),
        'message', 'its node was lost' || coalesce(', and ' || why_not, format(
            ': it %s its last durable snapshot%s, and what it did from %s to %s is lost',
            CASE WHEN keeps_memory THEN 'goes on from' ELSE 'boots the disk of' END,
            CASE WHEN is_outgrown THEN ', with its volumes as they were last saved' END,
            rfc3339(since), rfc3339(until))));
    restarts := why_not IS NULL AND NOT EXISTS (
        SELECT FROM operations WHERE sandbox_id = s.id AND completed_at IS NULL AND origin <> 'idle'
            AND coalesce(next_verb, verb) IN ('suspend', 'stop', 'kill', 'delete'));

    IF why_not IS NULL THEN
        UPDATE sandboxes SET state = CASE WHEN keeps_memory THEN 'suspended' ELSE 'stopped' END,
            outgrown_capture_id = CASE WHEN is_outgrown THEN c.id END, rewound_at = now(),
            node_id = NULL, capture_id = c.id, fallback_capture_id = NULL, vcpus = c.vcpus,
            memory_mib = c.memory_mib, history = history + 1, generation = generation + 1,
            parked_from = NULL, last_recovery = recovery, updated_at = now()
        WHERE id = s.id;
    ELSE
        -- It stays the node's: should that come back, a stop can still keep its disk.
        UPDATE sandboxes SET state = 'failed', failure = recovery->>'message',
            generation = generation + 1, parked_from = NULL, last_recovery = recovery, updated_at = now()
        WHERE id = s.id;
    END IF;
    INSERT INTO operations (id, org_id, sandbox_id, verb, origin, progress, args)
    VALUES (uuid7(), s.org_id, s.id, 'recover', 'recovery', recovery->>'message',
            jsonb_build_object('recovery', recovery, 'auto_restart', restarts));
    IF restarts AND was = 'paused' THEN
        PERFORM enqueue_operation(s.id, uuid7(), 'pause', '{}', 'recovery');
    END IF;
    RETURN recovery->>'outcome';
END $$;

-- Gives a node up, unless it has been heard since `heard_at`. The caller has seen its lease run out.
-- Gives a row with no sandbox for the node itself, and one for each sandbox that it has changed.
--
-- A sandbox at rest keeps a capture that only the node has, which may yet come back.
CREATE FUNCTION lose_node(node uuid, heard_at timestamptz) RETURNS TABLE (sandbox uuid, outcome text)
LANGUAGE plpgsql AS $$
DECLARE
    n nodes;
    s sandboxes;
    o operations;
    was text;
    is_moving boolean;
    is_stranded boolean;
BEGIN
    UPDATE nodes SET state = 'lost', epoch = epoch + 1, problem = 'its lease has run out',
        sandbox_count = 0, warm_count = 0, memory_committed_mib = 0, pools = '[]',
        images = NULL, templates = NULL, bases = NULL
    WHERE id = node AND last_heartbeat = heard_at AND state <> 'lost' RETURNING * INTO n;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    RETURN NEXT;

    FOR s IN SELECT * FROM sandboxes WHERE node_id = node AND state <> 'deleted'
                 AND (state NOT IN ('suspended', 'stopped', 'failed') OR has_open_operation(id))
             ORDER BY id FOR NO KEY UPDATE LOOP
        SELECT * INTO o FROM operations
        WHERE sandbox_id = s.id AND completed_at IS NULL AND started_at IS NOT NULL
        ORDER BY position LIMIT 1;
        is_moving := o.next_verb = 'arrive';
        is_stranded := is_moving AND EXISTS (SELECT FROM captures
                                             WHERE id = s.capture_id AND durable_at IS NULL);
        was := CASE WHEN s.state IN ('running', 'paused') THEN s.state
                    WHEN is_passing(s.state) AND s.state <> 'deleting'
                         AND o.from_state IN ('running', 'paused') THEN o.from_state
                    WHEN is_stranded AND (last_durable(s)).id IS NOT NULL THEN s.parked_from END;
        -- This takes the lease from whoever runs it. One that was working on the VM cannot be repeated.
        UPDATE operations SET state = 'queued', held_until = NULL, progress = 'its node was lost',
            next_verb = CASE WHEN (was IS NOT NULL OR is_stranded) AND coalesce(next_verb, verb) NOT IN (
                'delete', 'update', 'children', 'enable_snapshots', 'disable_snapshots')
                THEN 'abandon' ELSE next_verb END
        WHERE id = o.id;

        sandbox := s.id;
        outcome := NULL;
        IF was IS NOT NULL THEN
            outcome := recover_sandbox(s, was, n);
        ELSIF is_stranded THEN
            UPDATE sandboxes SET state = 'suspended', parked_from = NULL, updated_at = now() WHERE id = s.id;
        ELSIF is_moving OR s.state IN ('creating', 'restoring', 'starting') THEN
            UPDATE sandboxes SET node_id = NULL WHERE id = s.id;
        END IF;
        RETURN NEXT;
    END LOOP;
    UPDATE captures SET upload_problem = 'its node is lost'
    WHERE node_id = node AND state = 'ready' AND durable_at IS NULL;
END $$;
