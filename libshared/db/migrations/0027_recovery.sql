-- What a move or a recovery keeps of a sandbox, and whose images a name stands for.

-- Runs.

-- As before, but a recovery ends no run, and a deadline that passes during one, or a move, stands.
CREATE OR REPLACE FUNCTION track_runs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.state = 'running' AND OLD.state IN ('creating', 'starting', 'restoring', 'resuming') THEN
        IF OLD.state = 'creating' OR NEW.run_ended_at IS NOT NULL THEN
            NEW.run_started_at := now();
        END IF;
        NEW.run_ended_at := NULL;
        NEW.guest_was_silent := false;
        -- The operation that brings it back may have ended in this very statement.
        IF NEW.deadline_action IS NOT NULL AND (NEW.deadline_at IS NULL OR NEW.deadline_at <= now()
            AND NOT EXISTS (SELECT FROM operations WHERE sandbox_id = NEW.id
                            AND verb IN ('migrate', 'recover') AND coalesce(completed_at = now(), true)))
        THEN
            NEW.deadline_at := now() + NEW.run_timeout_s * interval '1 s';
            -- For a wake that names no time.
            NEW.run_timeout_s := greatest(NEW.run_timeout_s, 300);
        END IF;
    ELSIF NEW.state IN ('paused', 'suspended', 'stopped') AND NEW.parked_from IS NULL
          AND NEW.last_recovery IS NOT DISTINCT FROM OLD.last_recovery THEN
        NEW.run_ended_at := coalesce(NEW.run_ended_at, now());
        NEW.deadline_at := NULL;
    ELSIF NEW.state = 'failed' AND OLD.state = 'creating' AND NEW.deadline_action IS NOT NULL THEN
        -- It holds nothing, and its creator may never have learnt its id.
        NEW.deadline_action := 'delete';
        NEW.deadline_at := now();
    ELSIF NEW.state = 'failed' THEN
        NEW.run_ended_at := coalesce(NEW.run_ended_at, now());
    ELSIF NEW.state = 'deleted' THEN
        DELETE FROM usage_samples WHERE sandbox_id = NEW.id;
    END IF;
    RETURN NEW;
END $$;

-- The run is over after all if the sandbox does not run when its transit ends.
CREATE FUNCTION end_transit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE sandboxes SET run_ended_at = now(), deadline_at = NULL
    WHERE id = NEW.sandbox_id AND state IN ('paused', 'suspended', 'stopped') AND run_ended_at IS NULL
          AND NOT EXISTS (SELECT FROM operations WHERE sandbox_id = NEW.sandbox_id AND verb = 'recover'
                          AND completed_at IS NULL);
    RETURN NULL;
END $$;

CREATE TRIGGER transit_ended AFTER UPDATE OF completed_at ON operations FOR EACH ROW
    WHEN (NEW.verb IN ('migrate', 'recover')) EXECUTE FUNCTION end_transit();

-- Losses.

-- As before, but a sandbox that has been woken only to be paused again counts as paused.
CREATE OR REPLACE FUNCTION lose_node(node uuid, heard_at timestamptz) RETURNS TABLE (sandbox uuid, outcome text)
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
        IF was = 'running' AND coalesce(o.next_verb, o.verb) = 'pause'
           AND o.origin IN ('drain', 'recovery', 'stack') THEN
            was := 'paused';
        END IF;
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

-- Rollbacks from before `rewound_at` get one. Where the operation's row has been dropped, it is the
-- latest that a rollback can have been: before the oldest row that is left, and before this state.
UPDATE sandboxes s SET rewound_at = coalesce(
    (SELECT max(coalesce(completed_at, now())) FROM operations
     WHERE sandbox_id = s.id AND verb = 'rollback' AND (state = 'succeeded' OR next_verb IS NOT NULL)),
    least((SELECT min(created_at) FROM operations WHERE sandbox_id = s.id),
          CASE WHEN state = 'running' THEN run_started_at END, updated_at))
WHERE history > 0 AND rewound_at IS NULL AND state <> 'deleted';

-- Images.

-- Unlike `nodes.images`, this outlasts the loss of the node.
CREATE TABLE node_images (
    node_id uuid PRIMARY KEY REFERENCES nodes ON DELETE CASCADE,
    images jsonb NOT NULL,
    changed_at timestamptz NOT NULL
);

INSERT INTO node_images
SELECT id, images, CASE WHEN images ?& ARRAY(
        SELECT digest FROM template_tags JOIN templates t ON t.id = template_id
        WHERE t.is_builtin AND tag = 'latest') THEN now() ELSE '-infinity' END
FROM nodes WHERE images IS NOT NULL;

-- Returns whether the node decides what its images' names stand for: whether they have changed last
-- among the nodes that are not lost.
CREATE FUNCTION note_images(node uuid, new_images jsonb) RETURNS boolean LANGUAGE sql AS $$
    INSERT INTO node_images AS old VALUES (node, new_images, clock_timestamp())
    ON CONFLICT (node_id) DO UPDATE SET images = new_images, changed_at = excluded.changed_at
        WHERE old.images <> new_images;
    SELECT NOT EXISTS (
        SELECT FROM node_images other JOIN nodes n ON n.id = other.node_id
        WHERE n.state <> 'lost' AND other.changed_at > (
            SELECT max(changed_at) FROM node_images JOIN nodes ON id = node_id
            WHERE node_images.images = new_images AND state <> 'lost'));
$$;
