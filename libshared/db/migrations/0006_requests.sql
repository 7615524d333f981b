-- How the api accepts actions, forks and snapshots, and what counts as access to a sandbox.

DROP FUNCTION accept_create, accept_delete, accept_session;

-- `auto_lifecycle` in the form of a sandbox's `lifecycle`.
ALTER TABLE template_defaults ADD lifecycle jsonb;

-- The agent's name for a process that another session started, here or in an ancestor.
ALTER TABLE sessions ADD process_id text;

CREATE FUNCTION template_name(reference text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT substring(reference FROM '^[^:@]*')
$$;

CREATE FUNCTION default_lifecycle(org uuid, reference text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT lifecycle FROM template_defaults WHERE org_id = org AND name = template_name(reference)),
        '{"wake_on": [], "stages": [{"source": "access", "after_s": 21600, "action": "suspend"}]}');
END $$;

-- An organization's creates and forks count one after the other, so the quota is exact.
CREATE FUNCTION fits_quota(org uuid, wanted integer, quota integer) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1, hashtext(org::text));
    RETURN (SELECT count(*) FROM sandboxes
            WHERE org_id = org AND state <> 'deleted' AND state <> 'failed') + wanted <= quota;
END $$;

-- `wanted` has columns of the new row. With a snapshot, what it leaves out comes from there.
CREATE FUNCTION accept_create(org uuid, key text, request text, sandbox uuid, operation uuid,
                              quota integer, wanted jsonb, snapshot uuid)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance := claim_key(org, key, request, sandbox, operation);
    s sandboxes := jsonb_populate_record(NULL::sandboxes, wanted);
    source snapshots;
    capture captures;
BEGIN
    IF answer.outcome <> 'accepted' THEN
        RETURN answer;
    END IF;
    IF NOT fits_quota(org, 1, quota) THEN
        RETURN refuse_request(org, key, 'quota');
    END IF;

    IF snapshot IS NOT NULL THEN
        SELECT * INTO source FROM snapshots WHERE id = snapshot AND org_id = org FOR SHARE;
        IF NOT FOUND THEN
            RETURN refuse_request(org, key, 'no_snapshot');
        ELSIF source.state <> 'ready' THEN
            RETURN refuse_request(org, key, 'snapshot_not_ready');
        ELSIF source.kind = 'checkpoint' THEN
            RETURN refuse_request(org, key, 'snapshot_is_checkpoint');
        END IF;
        SELECT * INTO STRICT capture FROM captures WHERE id = source.capture_id;
        s.vcpus := coalesce(nullif((s.requested_resources->'vcpus')::integer, 0), capture.vcpus);
        s.memory_mib := coalesce(nullif((s.requested_resources->'memory_mib')::integer, 0),
                                 capture.memory_mib);
        s.disk_mib := coalesce(nullif((s.requested_resources->'disk_mib')::integer, 0), source.disk_mib);
        -- Another size would boot the disk, and drop the processes that the caller expects.
        IF s.disk_mib <> source.disk_mib OR capture.type = 'full'
           AND (s.vcpus, s.memory_mib) <> (capture.vcpus, capture.memory_mib) THEN
            RETURN refuse_request(org, key, 'snapshot_size');
        END IF;
        s.template := source.template;
    END IF;

    INSERT INTO sandboxes (id, org_id, name, template, template_digest, capture_id, vcpus, memory_mib,
                           disk_mib, requested_resources, env, metadata, lifecycle, network_policy,
                           egress_profiles)
    VALUES (sandbox, org, s.name, s.template, source.template_digest, source.capture_id, s.vcpus,
            s.memory_mib, s.disk_mib, s.requested_resources, coalesce(s.env, source.env, '{}'),
            coalesce(s.metadata, '{}'), coalesce(s.lifecycle, default_lifecycle(org, s.template)),
            s.network_policy, coalesce(s.egress_profiles, '[]'));
    INSERT INTO operations (id, org_id, sandbox_id, verb) VALUES (operation, org, sandbox, 'create');
    RETURN answer;
END $$;

-- Queues any verb but a create, with the rows that it is to fill in. `quota` is that of snapshots
-- for a snapshot, else that of sandboxes. Beyond what the scheduler takes, `new_args` may have a
-- snapshot's "label", and an update's "lifecycle" may be null, for the template's default.
CREATE FUNCTION accept_action(org uuid, key text, request text, sandbox uuid, operation uuid,
                              new_verb text, new_args jsonb, quota integer, backlog integer)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance := claim_key(org, key, request, sandbox, operation);
    fits boolean := true;
    s sandboxes;
BEGIN
    IF answer.outcome <> 'accepted' THEN
        RETURN answer;
    END IF;
    -- An organization's lock comes before any sandbox's.
    IF new_verb = 'fork' THEN
        fits := fits_quota(org, jsonb_array_length(new_args->'children'), quota);
    ELSIF new_verb = 'snapshot' THEN
        PERFORM pg_advisory_xact_lock(1, hashtext(org::text));
        fits := (SELECT count(*) FROM snapshots
                 WHERE org_id = org AND kind = 'manual' AND state <> 'failed') < quota;
    ELSIF new_verb IN ('stop', 'kill', 'rollback') AND EXISTS (
        SELECT FROM sandboxes WHERE id = sandbox AND org_id = org AND state = 'failed') THEN
        -- It has left the quota, and these bring it back.
        fits := fits_quota(org, 1, quota);
    END IF;
    SELECT * INTO s FROM sandboxes WHERE id = sandbox AND org_id = org AND state <> 'deleted'
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN refuse_request(org, key, 'not_found');
    ELSIF NOT fits THEN
        RETURN refuse_request(org, key,
                              CASE new_verb WHEN 'snapshot' THEN 'snapshot_quota' ELSE 'quota' END);
    ELSIF new_verb <> 'delete' AND (SELECT count(*) FROM operations
                                    WHERE sandbox_id = sandbox AND completed_at IS NULL) >= backlog THEN
        RETURN refuse_request(org, key, 'backlog');
    END IF;

    IF new_verb = 'fork' THEN
        INSERT INTO sandboxes (id, org_id, parent_id, template, template_digest, vcpus, memory_mib,
                               disk_mib, requested_resources, env, metadata, lifecycle,
                               network_policy, egress_profiles, history)
        SELECT child::uuid, org, s.id, s.template, s.template_digest, s.vcpus, s.memory_mib,
               s.disk_mib, s.requested_resources, s.env, s.metadata, s.lifecycle, s.network_policy,
               s.egress_profiles, s.history
        FROM jsonb_array_elements_text(new_args->'children') child;
    ELSIF new_verb IN ('snapshot', 'checkpoint') THEN
        INSERT INTO snapshots (id, org_id, sandbox_id, kind, label)
        VALUES ((new_args->>'snapshot_id')::uuid, org, sandbox,
                CASE new_verb WHEN 'snapshot' THEN 'manual' ELSE 'checkpoint' END, new_args->>'label');
    ELSIF new_args->'lifecycle' = 'null' THEN
        new_args := jsonb_set(new_args, '{lifecycle}', default_lifecycle(org, s.template));
    END IF;

    answer.result_id := enqueue_operation(sandbox, operation, new_verb, new_args - 'label', 'user');
    IF answer.result_id <> operation THEN
        UPDATE idempotency_keys SET result_id = answer.result_id WHERE org_id = org AND key_hash = key;
    END IF;
    RETURN answer;
END $$;

-- A replay leaves the clock alone.
CREATE FUNCTION accept_timeout(org uuid, key text, request text, sandbox uuid, timeout_s bigint,
                               OUT outcome text, OUT expires_at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
    stages jsonb;
BEGIN
    outcome := (claim_key(org, key, request, sandbox, sandbox)).outcome;
    IF outcome = 'accepted' THEN
        SELECT lifecycle->'stages' INTO stages FROM sandboxes
        WHERE id = sandbox AND org_id = org AND state <> 'deleted' FOR NO KEY UPDATE;
        IF NOT FOUND THEN
            outcome := (refuse_request(org, key, 'not_found')).outcome;
        ELSIF jsonb_array_length(stages) <> 1 OR stages->0->>'source' <> 'access'
              OR stages->0->>'action' NOT IN ('suspend', 'delete') THEN
            outcome := (refuse_request(org, key, 'staged')).outcome;
        ELSE
            UPDATE sandboxes SET accessed_at = now(), updated_at = now(),
                lifecycle = jsonb_set(lifecycle, '{stages,0,after_s}', to_jsonb(timeout_s))
            WHERE id = sandbox;
        END IF;
    END IF;
    SELECT due_at INTO expires_at FROM sandboxes s, next_idle_rule(s)
    WHERE id = sandbox AND org_id = org;
END $$;

-- What a caller that needs the guest can expect: it is 'running'; it is 'coming', and will run
-- without more being asked; it is 'asleep', and its processes wait for a wake; or they have 'ended'.
CREATE FUNCTION readiness(s sandboxes) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF s.state = 'running' THEN
        RETURN 'running';
    ELSIF severity(s.state) > severity('suspended') THEN
        RETURN 'ended';
    ELSIF severity(s.state) = 0 OR EXISTS (
        SELECT FROM operations WHERE sandbox_id = s.id AND completed_at IS NULL
        AND (verb IN ('wake', 'resume', 'restore')
             OR verb = 'checkpoint' AND from_state = 'running'
             OR verb = 'rollback' AND args->'auto_restart' = 'true')) THEN
        RETURN 'coming';
    END IF;
    RETURN 'asleep';
END $$;

-- Restarts a sandbox's idle clocks, and queues a wake if its rules ask for one. Returns readiness(),
-- or 'woken' if the scheduler is to be told. A sandbox that stays asleep has not been accessed.
--
-- A clock is set a moment ahead and left alone until then. So a busy sandbox costs four writes a
-- second, and no rule acts early.
CREATE FUNCTION access_sandbox(s sandboxes, is_command boolean) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    ahead timestamptz := now() + interval '250 ms';
    is_stale boolean := s.accessed_at <= now() OR is_command AND s.command_at <= now();
    answer text;
BEGIN
    -- An idle rule may be acting now. Under the lock, either it sees this access or this sees it.
    IF is_stale THEN
        SELECT * INTO STRICT s FROM sandboxes WHERE id = s.id FOR NO KEY UPDATE;
    END IF;
    answer := readiness(s);
    IF answer = 'asleep' AND s.parked_from IS NULL
       AND (s.lifecycle->'wake_on' ? 'access' OR is_command AND s.lifecycle->'wake_on' ? 'command') THEN
        PERFORM enqueue_operation(s.id, uuid7(), 'wake', '{}', 'access');
        answer := 'woken';
    END IF;
    IF is_stale AND answer NOT IN ('asleep', 'ended') THEN
        UPDATE sandboxes SET accessed_at = greatest(accessed_at, ahead),
                             command_at = greatest(command_at, CASE WHEN is_command THEN ahead END)
        WHERE id = s.id;
    END IF;
    RETURN answer;
END $$;

-- For a command, or else for a process that exists. Gives no `session` when it refuses; `outcome`
-- may then be the state of a sandbox that cannot run commands. A replay voids the session's earlier
-- tokens.
CREATE FUNCTION accept_session(org uuid, key text, request text, sandbox uuid, new_id uuid,
                               new_command jsonb, process text, token text, OUT outcome text,
                               OUT session sessions, OUT token_expires_at timestamptz,
                               OUT access text)
LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance := claim_key(org, key, request, sandbox, new_id);
    target sandboxes;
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
        SELECT * INTO target FROM sandboxes WHERE id = sandbox AND org_id = org AND state <> 'deleted';
        IF FOUND THEN
            access := access_sandbox(target, new_command IS NOT NULL);
        END IF;
        IF access IS NULL OR access IN ('asleep', 'ended') THEN
            SELECT state INTO target.state FROM sandboxes WHERE id = target.id AND state <> 'deleted';
            outcome := (refuse_request(org, key, coalesce(target.state, 'not_found'))).outcome;
            RETURN;
        END IF;
        INSERT INTO sessions (id, sandbox_id, kind, command, process_id, state)
        VALUES (new_id, sandbox, 'process', new_command, process,
                CASE WHEN process IS NULL THEN 'pending' ELSE 'open' END)
        RETURNING * INTO session;
    END IF;
    INSERT INTO attach_tokens (token_hash, session_id) VALUES (token, answer.result_id)
    RETURNING expires_at INTO token_expires_at;
END $$;

-- Writes the holds in `held`, a JSON object of ids and their sandboxes, and drops those in
-- `released`. The clocks of all their sandboxes restart, so that time counts from a stream's end.
CREATE FUNCTION keep_holds(held jsonb, released jsonb, lease interval) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE sandboxes SET accessed_at = greatest(accessed_at, now()),
                         command_at = greatest(command_at, now())
    WHERE id IN (SELECT id FROM sandboxes
                 WHERE id IN (SELECT value::uuid FROM jsonb_each_text(held || released))
                 ORDER BY id FOR NO KEY UPDATE);
    INSERT INTO idle_holds (id, sandbox_id, expires_at)
    SELECT key::uuid, s.id, now() + lease FROM jsonb_each_text(held) JOIN sandboxes s ON s.id = value::uuid
    ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at;
    DELETE FROM idle_holds WHERE id IN (SELECT jsonb_object_keys(released)::uuid);
END $$;
