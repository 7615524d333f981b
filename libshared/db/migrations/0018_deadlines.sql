-- What E2B's dialect needs of sandboxes.

-- What tokens are made from (services/api/core/token.h). The first api to start makes it.
CREATE TABLE token_key (only_row boolean PRIMARY KEY DEFAULT true, key text NOT NULL);

-- The order in which sandboxes are tried for a signed URL that names none.
CREATE INDEX sandboxes_running_first ON sandboxes ((state <> 'running'), id DESC)
    WHERE state <> 'deleted';

-- Who may reach its ports by host name (services/api/e2b/network.h). NULL is private.
ALTER TABLE sandboxes ADD ingress jsonb;

-- A run lasts from when a sandbox starts or wakes until it is paused, suspended, stopped or failed.
-- Unlike an idle rule, a deadline ends a run whatever the sandbox is doing. The api writes these too.
ALTER TABLE sandboxes
    -- NULL if its runs have no deadline.
    ADD deadline_action text CHECK (deadline_action IN ('suspend', 'stop', 'delete')),
    -- Of this run; and how long the next is to last.
    ADD deadline_at timestamptz,
    ADD run_timeout_s bigint,
    -- It is deleted this long after `run_ended_at`.
    ADD rest_limit_s bigint,
    -- NULL until a run has started or ended under this schema. The second is NULL within a run.
    ADD run_started_at timestamptz,
    ADD run_ended_at timestamptz,
    -- Its agent did not answer just before the last run was ended.
    ADD guest_was_silent boolean NOT NULL DEFAULT false;

-- A stack that goes down and comes up ends no run, but a deadline that passes meanwhile starts afresh.
CREATE FUNCTION track_runs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.state = 'running' AND OLD.state IN ('creating', 'starting', 'restoring', 'resuming') THEN
        IF OLD.state = 'creating' OR NEW.run_ended_at IS NOT NULL THEN
            NEW.run_started_at := now();
        END IF;
        NEW.run_ended_at := NULL;
        NEW.guest_was_silent := false;
        IF NEW.deadline_action IS NOT NULL AND coalesce(NEW.deadline_at <= now(), true) THEN
            NEW.deadline_at := now() + NEW.run_timeout_s * interval '1 s';
            -- For a wake that names no time.
            NEW.run_timeout_s := greatest(NEW.run_timeout_s, 300);
        END IF;
    ELSIF NEW.state IN ('paused', 'suspended', 'stopped') AND NEW.parked_from IS NULL THEN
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

-- Triggers fire in the order of their names, so this one before sandbox_timers.
CREATE TRIGGER sandbox_runs BEFORE UPDATE OF state ON sandboxes FOR EACH ROW
    WHEN (OLD.state <> NEW.state) EXECUTE FUNCTION track_runs();

DROP TRIGGER sandbox_timers ON sandboxes;
CREATE TRIGGER sandbox_timers BEFORE UPDATE OF state, lifecycle, deadline_at, rest_limit_s ON sandboxes
    FOR EACH ROW EXECUTE FUNCTION plan_timers();

CREATE FUNCTION rest_ends_at(s sandboxes) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT s.run_ended_at + s.rest_limit_s * interval '1 s'
$$;

CREATE OR REPLACE FUNCTION next_idle_rule(s sandboxes) RETURNS TABLE (due_at timestamptz, action text)
LANGUAGE sql STABLE AS $$
    SELECT due.at, due.action FROM (
        SELECT stage.after_s * interval '1 s' + CASE stage.source
                   WHEN 'access' THEN s.accessed_at
                   WHEN 'command' THEN s.command_at
                   ELSE greatest(s.accessed_at, least(s.guest_active_at,
                                 s.accessed_at + stage.max_extension_s * interval '1 s')) END,
               stage.action
        FROM jsonb_to_recordset(s.lifecycle->'stages')
                 AS stage (source text, after_s bigint, max_extension_s bigint, action text)
        UNION ALL VALUES (s.deadline_at, s.deadline_action), (rest_ends_at(s), 'delete')
    ) AS due (at, action)
    WHERE due.at IS NOT NULL AND severity(due.action) > severity(s.state)
    ORDER BY greatest(due.at, now()), severity(due.action) DESC LIMIT 1
$$;

-- No open stream puts off a deadline, or the end of a rest.
CREATE OR REPLACE FUNCTION is_held(sandbox uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM idle_holds WHERE sandbox_id = sandbox AND expires_at > now())
       AND NOT EXISTS (SELECT FROM sandboxes s WHERE id = sandbox
                       AND least(deadline_at, rest_ends_at(s)) <= now())
$$;

-- For a sandbox that is given its first deadline: it is deleted only if its idle rules would do that.
CREATE FUNCTION deadline_action_of(s sandboxes) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(s.deadline_action, CASE WHEN s.lifecycle @> '{"stages": [{"action": "delete"}]}'
                                            THEN 'delete' ELSE 'suspend' END)
$$;

-- Sets the deadline of this run, or else the length of the next. With `only_later` no deadline comes
-- nearer, and a sandbox that has none gets none.
CREATE FUNCTION move_deadline(org uuid, sandbox uuid, seconds bigint, only_later boolean) RETURNS void
LANGUAGE sql AS $$
    UPDATE sandboxes s SET deadline_action = deadline_action_of(s),
        deadline_at = CASE WHEN state = 'running' OR deadline_at IS NOT NULL THEN
            greatest(now() + seconds * interval '1 s', CASE WHEN only_later THEN deadline_at END) END,
        run_timeout_s = CASE WHEN state = 'running' THEN greatest(seconds, 300) ELSE seconds END
    WHERE id = sandbox AND org_id = org AND state <> 'deleted'
          AND (deadline_action IS NOT NULL OR NOT only_later)
$$;

ALTER FUNCTION accept_timeout RENAME TO accept_idle_timeout;

-- A sandbox that has a deadline has that moved.
CREATE FUNCTION accept_timeout(org uuid, key text, request text, sandbox uuid, timeout_s bigint,
                               OUT outcome text, OUT expires_at timestamptz)
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM sandboxes WHERE id = sandbox AND org_id = org AND state <> 'deleted'
                   AND deadline_action IS NOT NULL) THEN
        SELECT * INTO outcome, expires_at FROM accept_idle_timeout(org, key, request, sandbox, timeout_s);
        RETURN;
    END IF;
    outcome := (claim_key(org, key, request, sandbox, sandbox)).outcome;
    IF outcome = 'accepted' THEN
        PERFORM move_deadline(org, sandbox, timeout_s, false);
    END IF;
    SELECT due_at INTO expires_at FROM sandboxes s, next_idle_rule(s) WHERE id = sandbox;
END $$;

-- "name:tag". A snapshot's `args` may have it as "alias", and "disk_only"; a fork's, "timeout_s".
ALTER TABLE snapshots ADD alias text;
CREATE INDEX snapshots_by_alias ON snapshots (org_id, alias) WHERE alias IS NOT NULL;

-- The newest with this alias, first among those of `project`. A template of that name goes before
-- it, so that nobody can put a snapshot in a template's place.
CREATE FUNCTION find_snapshot(org uuid, viewer uuid, project uuid, wanted text) RETURNS uuid
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT id FROM snapshots WHERE org_id = org AND alias = wanted
                AND sees_project(viewer, project_id) AND coalesce(project_id = project, true)
                AND NOT EXISTS (SELECT FROM find_release(org, template_name(wanted)))
                AND NOT has_releases(org, template_name(wanted))
            ORDER BY project_id = org DESC, id DESC LIMIT 1);
END $$;

-- accept_create() for a sandbox with a deadline. `wanted` may also have that deadline's columns,
-- `ingress`, and "snapshot_alias", which is tried if there is no such template. Its `env` adds to a
-- snapshot's. If there is no such `snapshot`, its template is used.
CREATE FUNCTION accept_timed_create(org uuid, key text, request text, sandbox uuid, operation uuid,
                                    default_quota jsonb, wanted jsonb, snapshot uuid, viewer uuid)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance;
BEGIN
    IF snapshot IS NULL THEN
        snapshot := find_snapshot(org, viewer, (wanted->>'project_id')::uuid, wanted->>'snapshot_alias');
    ELSIF NOT EXISTS (SELECT FROM snapshots WHERE id = snapshot AND org_id = org
                      AND sees_project(viewer, project_id)) THEN
        snapshot := NULL;
    END IF;
    answer := accept_create(org, key, request, sandbox, operation, default_quota, wanted, snapshot, viewer);
    IF answer.outcome = 'accepted' THEN
        UPDATE sandboxes s SET deadline_action = wanted->>'deadline_action',
            run_timeout_s = (wanted->>'run_timeout_s')::bigint,
            rest_limit_s = (wanted->>'rest_limit_s')::bigint, ingress = wanted->'ingress',
            env = coalesce((SELECT env FROM snapshots WHERE id = snapshot), '{}') || s.env
        WHERE id = sandbox;
    END IF;
    RETURN answer;
END $$;

-- What running sandboxes have used over the last hour. The numbers are the guests' word.
CREATE TABLE usage_samples (
    sandbox_id uuid NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    at timestamptz NOT NULL,
    vcpus integer NOT NULL,
    memory_mib integer NOT NULL,
    cpu_us bigint NOT NULL,
    -- Of all its vCPUs, since the sample before. NULL in the first of a run.
    cpu_percent real,
    -- The first includes the second.
    memory_bytes bigint NOT NULL,
    cache_bytes bigint NOT NULL,
    disk_used_bytes bigint NOT NULL,
    disk_total_bytes bigint NOT NULL,
    PRIMARY KEY (sandbox_id, at)
);

-- Returns whether the sample has a `cpu_percent`.
CREATE FUNCTION record_usage(sandbox uuid, cpu bigint, memory bigint, cached bigint, disk_used bigint,
                             disk_total bigint) RETURNS boolean LANGUAGE sql AS $$
    DELETE FROM usage_samples WHERE sandbox_id = sandbox AND at < now() - interval '1 hour';
    INSERT INTO usage_samples
    SELECT id, now(), vcpus, memory_mib, cpu,
           (SELECT least(100, greatest(0, (cpu - cpu_us) / 1e4 / s.vcpus / extract(epoch FROM now() - at)))
            FROM usage_samples WHERE sandbox_id = sandbox AND at < now()
                AND at > greatest(s.run_started_at, now() - interval '1 min')
            ORDER BY at DESC LIMIT 1),
           memory, least(cached, memory), disk_used, disk_total
    FROM sandboxes s WHERE id = sandbox AND state = 'running'
    ON CONFLICT DO NOTHING RETURNING cpu_percent IS NOT NULL
$$;
