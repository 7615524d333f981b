-- Builds of templates, their logs, and the cache of their steps.

-- The api inserts a build and may cancel it. All other changes are the scheduler's, under a lease
-- that `attempts` names.
CREATE TABLE builds (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL REFERENCES orgs ON DELETE CASCADE,
    user_id uuid,
    template_name text NOT NULL,
    -- The release is for all organizations.
    is_shared boolean NOT NULL,
    state text NOT NULL DEFAULT 'pending'
        CHECK (state IN ('pending', 'running', 'succeeded', 'failed', 'publish_failed')),
    -- See libshared/plan/plan.h. Its version is that of `options` too. These three are erased when
    -- the build ends.
    plan jsonb,
    -- {"force", "description"?, "settings": {members that replace those of the release's config},
    --  "vcpus", "memory_mib", "disk_mib"?, "default_disk_mib", "network_policy", "egress_profiles",
    --  "default_quota"}
    options jsonb,
    -- From the broker's SealLogins.
    sealed_logins text,
    tags text[] NOT NULL,

    is_canceled boolean NOT NULL DEFAULT false,
    attempts integer NOT NULL DEFAULT 0,
    -- Nobody may claim it before this: the end of a lease, or of the pause before a retry.
    held_until timestamptz,
    -- The snapshot that the store may be making for it, which has no row in `captures` yet.
    import_id uuid,

    step_count integer NOT NULL,
    -- The step that runs, or that failed: {"number", "text", "line"?}.
    step jsonb,
    error text,
    -- A token for programs, such as 'step_failed' or 'canceled'.
    error_reason text,
    -- No foreign key: a build outlives its release.
    release_id uuid,
    content_hash text,
    created_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz,
    completed_at timestamptz
);
CREATE INDEX builds_by_template ON builds (org_id, template_name, id);
CREATE INDEX builds_open ON builds (id) WHERE completed_at IS NULL;
CREATE INDEX builds_completed ON builds (completed_at) WHERE completed_at IS NOT NULL;

CREATE TABLE build_logs (
    build_id uuid NOT NULL REFERENCES builds ON DELETE CASCADE,
    -- From 1, in the order of the commits.
    sequence bigint NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    -- 0 outside any step.
    step integer NOT NULL,
    -- 'step' as one begins, 'cached' if it need not run, 'stdout', 'stderr', 'info' or 'error'.
    kind text NOT NULL,
    -- One line, with no control character.
    text text NOT NULL,
    PRIMARY KEY (build_id, sequence)
);

-- The disk that a step or an import gave. A row can go at any time, since builds hold what they use.
CREATE TABLE build_cache (
    org_id uuid NOT NULL REFERENCES orgs ON DELETE CASCADE,
    -- A digest of all that the disk depends on.
    key text NOT NULL,
    capture_id uuid NOT NULL REFERENCES captures,
    disk_mib integer NOT NULL,
    -- Of an import: the image's settings, as a release's config.
    config jsonb,
    -- The build that made it.
    build_id uuid NOT NULL,
    used_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (org_id, key)
);
CREATE INDEX build_cache_by_capture ON build_cache (capture_id);
CREATE TRIGGER cached_capture_held AFTER INSERT OR DELETE OR UPDATE OF capture_id ON build_cache
    FOR EACH ROW EXECUTE FUNCTION hold_capture('capture_id', 'durable');

-- What a running build has: captures, and the sandboxes of its steps.
CREATE TABLE build_holds (
    build_id uuid NOT NULL REFERENCES builds ON DELETE CASCADE,
    capture_id uuid NOT NULL REFERENCES captures,
    PRIMARY KEY (build_id, capture_id)
);
CREATE TRIGGER build_capture_held AFTER INSERT OR DELETE OR UPDATE OF capture_id ON build_holds
    FOR EACH ROW EXECUTE FUNCTION hold_capture('capture_id', 'local');

CREATE TABLE build_sandboxes (
    sandbox_id uuid PRIMARY KEY REFERENCES sandboxes ON DELETE CASCADE,
    build_id uuid NOT NULL REFERENCES builds ON DELETE CASCADE
);
CREATE INDEX build_sandboxes_by_build ON build_sandboxes (build_id);

-- `wanted` has columns of the new row. `key` may be NULL.
CREATE FUNCTION accept_build(org uuid, key text, request text, wanted jsonb, backlog integer)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    b builds := jsonb_populate_record(NULL::builds, wanted);
    answer acceptance := ('accepted'::text, b.id, b.id);
BEGIN
    IF key IS NOT NULL THEN
        answer := claim_key(org, key, request, b.id, b.id);
    END IF;
    IF answer.outcome <> 'accepted' THEN
        RETURN answer;
    END IF;
    PERFORM lock_org(org);
    IF (SELECT count(*) FROM builds WHERE org_id = org AND completed_at IS NULL) >= backlog THEN
        RETURN refuse_request(org, key, 'backlog');
    END IF;
    INSERT INTO builds (id, org_id, user_id, template_name, is_shared, plan, options, sealed_logins,
                        tags, step_count)
    VALUES (b.id, org, b.user_id, b.template_name, b.is_shared, b.plan, b.options, b.sealed_logins,
            b.tags, b.step_count);
    RETURN answer;
END $$;

-- One that has never started has nothing to clear up, so it ends here and now.
CREATE FUNCTION cancel_build(org uuid, template text, build uuid) RETURNS SETOF builds
LANGUAGE sql AS $$
    UPDATE builds SET state = 'failed', error = 'the build was canceled', error_reason = 'canceled',
        completed_at = now(), plan = NULL, options = NULL, sealed_logins = NULL
    WHERE (org_id, template_name, id) = (org, template, build) AND attempts = 0
          AND completed_at IS NULL;
    UPDATE builds SET is_canceled = true WHERE (org_id, template_name, id) = (org, template, build)
    RETURNING *
$$;

-- Claims the build that has waited longest, of the organization that has the fewest running. A stack
-- that is going down would suspend its sandboxes, so none starts then.
CREATE FUNCTION claim_build(lease_ms integer) RETURNS SETOF builds LANGUAGE sql AS $$
    UPDATE builds SET state = 'running', attempts = attempts + 1,
        held_until = now() + lease_ms * interval '1 ms', started_at = coalesce(started_at, now())
    WHERE id = (SELECT id FROM builds b
                WHERE completed_at IS NULL AND (held_until IS NULL OR held_until <= now())
                      AND NOT EXISTS (SELECT FROM shutdown WHERE until > now())
                ORDER BY (SELECT count(*) FROM builds
                          WHERE org_id = b.org_id AND completed_at IS NULL AND held_until > now()), id
                LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)
    RETURNING *
$$;

-- Inserts a step's sandbox and queues its create, or gives the quota's refusal. The caller holds the
-- organization's lock. The sandbox's project is the build's id: since no project has that, only the
-- organization's administrators can see or enter it.
CREATE FUNCTION start_build_sandbox(build uuid, operation uuid, wanted jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    b builds;
    s sandboxes;
    refusal text;
BEGIN
    SELECT * INTO STRICT b FROM builds WHERE id = build;
    s := jsonb_populate_record(NULL::sandboxes, b.options || wanted);
    refusal := check_quotas(b.org_id, b.options->'default_quota',
                            (1, s.vcpus, s.memory_mib, s.disk_mib, 0)::amounts);
    IF refusal IS NOT NULL THEN
        RETURN substr(refusal, length('quota:') + 1);
    END IF;
    INSERT INTO sandboxes (id, org_id, project_id, user_id, template, template_digest, capture_id,
                           vcpus, memory_mib, disk_mib, metadata, lifecycle, network_policy,
                           egress_profiles)
    VALUES (s.id, b.org_id, b.id, b.user_id, s.template, s.template_digest, s.capture_id, s.vcpus,
            s.memory_mib, s.disk_mib, jsonb_build_object('build', b.id),
            '{"wake_on": [], "stages": []}', s.network_policy, s.egress_profiles);
    INSERT INTO build_sandboxes VALUES (s.id, b.id);
    INSERT INTO operations (id, org_id, sandbox_id, verb, origin)
    VALUES (operation, b.org_id, s.id, 'create', 'build');
    RETURN NULL;
END $$;

-- Has all that a build left unfinished removed, and gives its sandboxes that are not yet deleted. It
-- can be repeated. The caller has locked the build's row.
CREATE FUNCTION clear_build(build uuid) RETURNS SETOF uuid LANGUAGE plpgsql AS $$
DECLARE
    sandbox uuid;
BEGIN
    -- The pause is for an import that is ending just now.
    INSERT INTO captures (id, type, state, vcpus, memory_mib, held_until)
    SELECT import_id, 'disk', 'purging', 0, 0, now() + interval '5 s' FROM builds
    WHERE id = build AND import_id IS NOT NULL ON CONFLICT DO NOTHING;
    UPDATE builds SET import_id = NULL WHERE id = build AND import_id IS NOT NULL;
    FOR sandbox IN SELECT id FROM build_sandboxes JOIN sandboxes ON id = sandbox_id
                   WHERE build_id = build AND state <> 'deleted' ORDER BY id LOOP
        PERFORM enqueue_operation(sandbox, uuid7(), 'delete', '{}', 'build');
        RETURN NEXT sandbox;
    END LOOP;
END $$;

-- Drops the rows that have not been used for a while, and each organization's stalest beyond a size.
CREATE FUNCTION trim_build_cache(max_age interval, max_bytes bigint) RETURNS void LANGUAGE sql AS $$
    DELETE FROM build_cache WHERE (org_id, key) IN (
        SELECT org_id, key FROM (
            SELECT org_id, key, used_at, sum(greatest(size_bytes, 1048576))
                OVER (PARTITION BY org_id ORDER BY used_at DESC, key) AS total_bytes
            FROM build_cache JOIN captures c ON c.id = capture_id) ranked
        WHERE used_at < now() - max_age OR total_bytes > max_bytes)
$$;
