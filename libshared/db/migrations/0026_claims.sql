-- A create that a warm pool can serve, in one transaction: see services/api/core/claim.c.

-- All that can refuse a create. If `answer` is 'accepted', the key is taken, the organization is
-- locked, and `s` is ready for insert_sandbox().
CREATE FUNCTION admit_sandbox(org uuid, key text, request text, sandbox uuid, operation uuid,
                              default_quota jsonb, wanted jsonb, snapshot uuid, viewer uuid,
                              OUT answer acceptance, OUT s sandboxes)
LANGUAGE plpgsql AS $$
DECLARE
    source snapshots;
    capture captures;
    refusal text;
BEGIN
    answer := claim_key(org, key, request, sandbox, operation);
    IF answer.outcome <> 'accepted' THEN
        RETURN;
    END IF;
    PERFORM pg_advisory_xact_lock(1, hashtext(org::text));
    s := jsonb_populate_record(NULL::sandboxes, wanted);
    s.id := sandbox;
    s.org_id := org;

    IF snapshot IS NULL THEN
        s.template_digest := pin_digest(wanted->>'found_digest');
    ELSE
        SELECT * INTO source FROM snapshots
        WHERE id = snapshot AND org_id = org AND sees_project(viewer, project_id) FOR SHARE;
        refusal := CASE WHEN NOT FOUND THEN 'no_snapshot'
                        WHEN source.state <> 'ready' THEN 'snapshot_not_ready'
                        WHEN source.kind = 'checkpoint' THEN 'snapshot_is_checkpoint' END;
        IF refusal IS NULL THEN
            SELECT * INTO STRICT capture FROM captures WHERE id = source.capture_id;
            s.vcpus := coalesce(nullif((s.requested_resources->'vcpus')::integer, 0), capture.vcpus);
            s.memory_mib := coalesce(nullif((s.requested_resources->'memory_mib')::integer, 0),
                                     capture.memory_mib);
            s.disk_mib := coalesce(nullif((s.requested_resources->'disk_mib')::integer, 0),
                                   source.disk_mib);
            -- Another size would boot the disk, and drop the processes that the caller expects.
            IF s.disk_mib <> source.disk_mib OR capture.type = 'full'
               AND (s.vcpus, s.memory_mib) <> (capture.vcpus, capture.memory_mib) THEN
                refusal := 'snapshot_size';
            END IF;
        END IF;
        s.template := source.template;
        s.template_digest := source.template_digest;
        s.capture_id := source.capture_id;
        s.env := coalesce(s.env, source.env);
    END IF;

    -- Unless it is asked for, a project's data does not land where all can see it.
    s.project_id := coalesce(s.project_id, source.project_id, org);
    s.egress_profiles := coalesce(s.egress_profiles, '[]');
    refusal := coalesce(refusal, check_quotas(s.project_id, default_quota,
                                              (1, s.vcpus, s.memory_mib, s.disk_mib, 0)::amounts));
    IF refusal IS NOT NULL THEN
        answer := refuse_request(org, key, refusal);
    END IF;
END $$;

CREATE FUNCTION insert_sandbox(s sandboxes) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    s.lifecycle := coalesce(s.lifecycle, default_lifecycle(s.org_id, s.template));
    INSERT INTO sandboxes (id, org_id, project_id, user_id, name, template, template_digest, capture_id,
        vcpus, memory_mib, disk_mib, requested_resources, env, metadata, lifecycle, network_policy,
        egress_profiles, ingress, deadline_action, run_timeout_s, rest_limit_s, state, generation,
        node_id, runtime, run_started_at, deadline_at, idle_check_at, guest_sample_due_at)
    VALUES (s.id, s.org_id, s.project_id, s.user_id, s.name, s.template, s.template_digest, s.capture_id,
        s.vcpus, s.memory_mib, s.disk_mib, s.requested_resources, coalesce(s.env, '{}'),
        coalesce(s.metadata, '{}'), s.lifecycle, s.network_policy, s.egress_profiles, s.ingress,
        s.deadline_action, s.run_timeout_s, s.rest_limit_s, coalesce(s.state, 'creating'),
        coalesce(s.generation, 0), s.node_id, s.runtime, s.run_started_at, s.deadline_at, s.idle_check_at,
        CASE WHEN s.state = 'running' AND s.lifecycle @> '{"stages": [{"source": "guest"}]}' THEN now() END);
END $$;

CREATE OR REPLACE FUNCTION accept_sandbox(org uuid, key text, request text, sandbox uuid, operation uuid,
                                          default_quota jsonb, wanted jsonb, snapshot uuid, viewer uuid)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    admitted record := admit_sandbox(org, key, request, sandbox, operation, default_quota, wanted,
                                     snapshot, viewer);
BEGIN
    IF (admitted.answer).outcome = 'accepted' THEN
        PERFORM insert_sandbox(admitted.s);
        INSERT INTO operations (id, org_id, sandbox_id, verb) VALUES (operation, org, sandbox, 'create');
    END IF;
    RETURN admitted.answer;
END $$;

CREATE OR REPLACE FUNCTION accept_timed_create(org uuid, key text, request text, sandbox uuid,
                                               operation uuid, default_quota jsonb, wanted jsonb,
                                               snapshot uuid, viewer uuid)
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
    IF answer.outcome = 'accepted' AND snapshot IS NOT NULL THEN
        UPDATE sandboxes s SET env = coalesce((SELECT env FROM snapshots WHERE id = snapshot), '{}') || s.env
        WHERE id = sandbox;
    END IF;
    RETURN answer;
END $$;

-- Waits until each claim that has begun has been committed or rolled back.
CREATE FUNCTION await_claims() RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext('spaceport claims'))
$$;

-- Admits a create if the one node has lately reported a warm VM for it. `verdict` is then 'go'. After
-- any other the caller must roll back; 'cluster' says that no claim will do for some time.
--
-- This and record_claim() only look rows up by their keys. Without the setting each connection would
-- plan their statements anew for its first five claims, and again after each ANALYZE.
CREATE FUNCTION begin_claim(org uuid, key text, request text, sandbox uuid, operation uuid,
                            default_quota jsonb, wanted jsonb, viewer uuid,
                            OUT verdict text, OUT route text, OUT s sandboxes, OUT network jsonb)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    node record;
    admitted record;
BEGIN
    verdict := 'no';
    IF NOT pg_try_advisory_xact_lock_shared(hashtext('spaceport claims')) THEN
        RETURN;
    END IF;
    SELECT n.id, n.route, n.runtime, n.pools, n.lease_ms, n.warm_count INTO node FROM nodes n
    WHERE takes_work AND NOT EXISTS (SELECT FROM shutdown WHERE until > now()) LIMIT 1;
    IF node.lease_ms IS NOT NULL THEN
        verdict := 'cluster';
        RETURN;
    ELSIF coalesce(node.warm_count, 0) = 0 THEN
        RETURN;
    END IF;
    IF wanted ? 'snapshot_alias' THEN
        IF find_snapshot(org, viewer, (wanted->>'project_id')::uuid, wanted->>'snapshot_alias') IS NOT NULL THEN
            RETURN;
        END IF;
    END IF;

    wanted := fit_to_release(org, wanted);
    IF NOT jsonb_path_exists(node.pools, '$[*] ? (@.ready > 0 && @.digest == $w.found_digest
            && @.vcpus == $w.vcpus && @.memory_mib == $w.memory_mib && @.disk_mib == $w.disk_mib)',
            jsonb_build_object('w', wanted)) THEN
        RETURN;
    END IF;
    admitted := admit_sandbox(org, key, request, sandbox, operation, default_quota, wanted, NULL, viewer);
    s := admitted.s;
    IF (admitted.answer).outcome <> 'accepted' OR s.template_digest IS NULL THEN
        RETURN;
    END IF;

    verdict := 'go';
    route := node.route;
    s.node_id := node.id;
    s.runtime := node.runtime;
    network := network_of(s);
    -- A node has less to do for a network that it knows to be closed.
    IF network->'policy' = 'null' AND network->'profiles' = '[]' THEN
        network := NULL;
    END IF;
END $$;

-- Writes the rows as a scheduler would have left them. The timers plan the sandbox's first check at
-- their next pass.
CREATE FUNCTION record_claim(s sandboxes, operation uuid, OUT o operations)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    s.state := 'running';
    s.generation := 1;
    s.run_started_at := now();
    s.idle_check_at := now();
    IF s.deadline_action IS NOT NULL THEN
        s.deadline_at := now() + s.run_timeout_s * interval '1 s';
        s.run_timeout_s := greatest(s.run_timeout_s, 300);
    END IF;
    PERFORM insert_sandbox(s);
    INSERT INTO operations (id, org_id, sandbox_id, verb, state, attempts, from_state, result_state,
                            started_at, completed_at)
    VALUES (operation, s.org_id, s.id, 'create', 'succeeded', 1, 'creating', 'running', now(), now())
    RETURNING * INTO o;
END $$;

-- Readers see the same events, whoever has run the create.
CREATE OR REPLACE FUNCTION record_operation_event() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'INSERT' AND NEW.state = 'succeeded' AND NEW.from_state = 'creating' THEN
        INSERT INTO operation_events (operation_id, sequence, type, state, message)
        VALUES (NEW.id, 1, 'created', 'queued', ''), (NEW.id, 2, 'claimed', 'running', ''),
               (NEW.id, 3, 'completed', 'succeeded', '');
        RETURN NULL;
    END IF;
    INSERT INTO operation_events (operation_id, sequence, type, state, message)
    SELECT NEW.id, coalesce(max(sequence), 0) + 1,
           CASE WHEN TG_OP = 'INSERT' THEN 'created'
                WHEN NEW.state = 'running' THEN 'claimed'
                WHEN NEW.state = 'queued' THEN 'requeued'
                WHEN NEW.state = 'succeeded' THEN 'completed'
                ELSE NEW.state END,
           NEW.state, coalesce(NEW.error_message, NEW.progress)
    FROM operation_events WHERE operation_id = NEW.id;
    RETURN NULL;
END $$;

-- Whether a sandbox that a node holds will never have a row. The lock comes before the snapshot.
CREATE FUNCTION claim_was_abandoned(sandbox uuid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM await_claims();
    RETURN NOT EXISTS (SELECT FROM sandboxes WHERE id = sandbox);
END $$;

CREATE OR REPLACE FUNCTION going_down() RETURNS boolean LANGUAGE sql AS $$
    SELECT await_claims();
    INSERT INTO shutdown (until) VALUES (now() + interval '1 min')
    ON CONFLICT (only_row) DO UPDATE SET until = excluded.until RETURNING true
$$;
