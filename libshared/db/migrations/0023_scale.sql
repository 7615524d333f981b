-- Several schedulers, placement, and what keeps creates and lists as cheap among many sandboxes as
-- among few.

-- The scheduler that does the chores which need doing only once. See services/scheduler/chore.c.
CREATE UNLOGGED TABLE chore_lease (
    only_row boolean PRIMARY KEY DEFAULT true,
    holder uuid NOT NULL,
    until timestamptz NOT NULL
);

-- Placement.

-- The node in its sandbox's row was chosen for the launch that it is at, and may have been called.
ALTER TABLE operations ADD is_placed boolean NOT NULL DEFAULT false;

-- A node that has the only copy of something that the sandbox is launched from, or NULL. Its own
-- state counts first, then its volumes', then its template's.
CREATE FUNCTION holder_for(s sandboxes) RETURNS uuid LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT c.node_id FROM (
                SELECT s.capture_id, 1
                UNION ALL
                SELECT v.capture_id, 2 FROM volume_mounts m JOIN volumes v ON v.id = m.volume_id
                WHERE m.sandbox_id = s.id
                UNION ALL
                SELECT capture_id, 3 FROM release_contents
                WHERE digest = s.template_digest AND s.capture_id IS NULL) AS source (id, rank),
                LATERAL (SELECT node_id FROM captures WHERE id = source.id AND durable_at IS NULL LIMIT 1) c
            ORDER BY rank LIMIT 1);
END $$;

-- Lists.

CREATE INDEX sandboxes_by_state ON sandboxes (org_id, state, id) WHERE state <> 'deleted';
CREATE INDEX sandboxes_by_start ON sandboxes (org_id, coalesce(run_started_at, created_at), id)
    WHERE state <> 'deleted';
CREATE INDEX sandboxes_by_project ON sandboxes (project_id, id) WHERE state <> 'deleted';
CREATE INDEX sandboxes_by_template ON sandboxes (org_id, template_name(template), id)
    WHERE state <> 'deleted';
CREATE INDEX sandboxes_by_name ON sandboxes (name, id) WHERE state <> 'deleted' AND name IS NOT NULL;
-- With fast updates, every search would read all that was written since the last vacuum.
CREATE INDEX sandboxes_by_metadata ON sandboxes USING gin (metadata jsonb_path_ops)
    WITH (fastupdate = off) WHERE state <> 'deleted' AND metadata <> '{}';
CREATE INDEX sandboxes_to_sample ON sandboxes (id)
    WHERE state = 'running' AND deadline_action IS NOT NULL;

-- Metadata that passes the filter contains one of these. A filter has only texts, each of which may
-- stand for a number or a boolean; of those that may, only three are followed up.
CREATE FUNCTION metadata_forms(filter jsonb) RETURNS jsonb[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    forms jsonb[] := ARRAY['{}'::jsonb];
    pair record;
BEGIN
    FOR pair IN SELECT key, value, value ~ '^(true|false|-?(0|[1-9][0-9]{0,18}))$' AS is_typed
                FROM jsonb_each_text(filter) LOOP
        CONTINUE WHEN pair.is_typed AND cardinality(forms) >= 8;
        forms := ARRAY(
            SELECT form || jsonb_build_object(pair.key, reading)
            FROM unnest(forms) form,
                 unnest(ARRAY[to_jsonb(pair.value), (CASE WHEN pair.is_typed THEN pair.value END)::jsonb])
                     reading
            WHERE reading IS NOT NULL);
    END LOOP;
    RETURN forms;
END $$;

-- Quotas.

-- No less than what is in use: the usage when it was last computed, and all that has been asked for
-- since. A request that fits under its quota even so needs no look at the sandboxes. Any row can be
-- deleted at any time. Storage has no ceiling, since it also grows unasked.
CREATE UNLOGGED TABLE usage_ceilings (
    org_id uuid NOT NULL REFERENCES orgs ON DELETE CASCADE,
    -- A project's id, or '' for the whole organization.
    scope text NOT NULL,
    sandboxes bigint NOT NULL,
    vcpus bigint NOT NULL,
    memory_mib bigint NOT NULL,
    computed_at timestamptz NOT NULL,
    PRIMARY KEY (org_id, scope)
);

CREATE OR REPLACE FUNCTION excess(org uuid, project uuid, quota jsonb, wanted amounts) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    most amounts := jsonb_populate_record(NULL::amounts, quota);
    u amounts;
BEGIN
    IF (wanted.storage_mib > 0 AND most.storage_mib IS NOT NULL
        OR wanted.snapshots > 0 AND most.snapshots IS NOT NULL) IS NOT TRUE THEN
        IF (wanted.sandboxes > 0 AND most.sandboxes IS NOT NULL
            OR wanted.vcpus > 0 AND most.vcpus IS NOT NULL
            OR wanted.memory_mib > 0 AND most.memory_mib IS NOT NULL) IS NOT TRUE THEN
            RETURN NULL;
        END IF;
        -- The age limit makes up for rows that were written by hand.
        PERFORM FROM usage_ceilings
        WHERE org_id = org AND scope = coalesce(project::text, '')
              AND computed_at > now() - interval '10 min'
              AND (sandboxes + wanted.sandboxes > most.sandboxes OR vcpus + wanted.vcpus > most.vcpus
                   OR memory_mib + wanted.memory_mib > most.memory_mib) IS NOT TRUE;
        IF FOUND THEN
            RETURN NULL;
        END IF;
    END IF;

    u := usage_of(org, project);
    INSERT INTO usage_ceilings
    VALUES (org, coalesce(project::text, ''), u.sandboxes, u.vcpus, u.memory_mib, now())
    ON CONFLICT (org_id, scope) DO UPDATE SET sandboxes = u.sandboxes, vcpus = u.vcpus,
        memory_mib = u.memory_mib, computed_at = now();
    RETURN (SELECT format('this would take the %s over its quota of %s %s: %s in use, %s more needed',
                          CASE WHEN project IS NULL THEN 'organization' ELSE 'project' END,
                          allowed, unit, used, more)
            FROM (VALUES ('sandboxes', most.sandboxes, u.sandboxes, wanted.sandboxes),
                         ('snapshots', most.snapshots, u.snapshots, wanted.snapshots),
                         ('vCPUs', most.vcpus, u.vcpus, wanted.vcpus),
                         ('MiB of memory', most.memory_mib, u.memory_mib, wanted.memory_mib),
                         ('MiB of storage', most.storage_mib, u.storage_mib, wanted.storage_mib))
                AS line (unit, allowed, used, more)
            WHERE more > 0 AND used + more > allowed LIMIT 1);
END $$;

-- As before, and it raises the ceilings by what it allows.
CREATE OR REPLACE FUNCTION check_quotas(project uuid, defaults jsonb, wanted amounts) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    owner record;
    refusal text;
BEGIN
    SELECT p.org_id, o.quota AS of_org, p.quota AS of_project INTO owner
    FROM projects p JOIN orgs o ON o.id = p.org_id WHERE p.id = project;
    IF NOT FOUND THEN
        RETURN 'no_project';
    END IF;
    refusal := excess(owner.org_id, NULL, defaults || owner.of_org, wanted);
    IF refusal IS NULL AND owner.of_project <> '{}' THEN
        refusal := excess(owner.org_id, project, owner.of_project, wanted);
    END IF;
    IF refusal IS NULL THEN
        UPDATE usage_ceilings SET sandboxes = sandboxes + greatest(wanted.sandboxes, 0),
            vcpus = vcpus + greatest(wanted.vcpus, 0),
            memory_mib = memory_mib + greatest(wanted.memory_mib, 0)
        WHERE org_id = owner.org_id AND scope IN ('', project::text);
    END IF;
    RETURN 'quota:' || refusal;
END $$;

-- Creates look for their release once.

-- As before, and it adds the release's digest as "found_digest".
CREATE OR REPLACE FUNCTION fit_to_release(org uuid, wanted jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    asked sandboxes := jsonb_populate_record(NULL::sandboxes, wanted->'requested_resources');
    release template_releases;
    size record;
    pooled jsonb;
BEGIN
    SELECT * INTO release FROM find_release(org, wanted->>'template');
    IF NOT FOUND THEN
        RETURN wanted;
    END IF;
    SELECT coalesce(nullif(asked.vcpus, 0), d.vcpus) AS vcpus,
           coalesce(nullif(asked.memory_mib, 0), d.memory_mib) AS memory_mib,
           coalesce(nullif(asked.disk_mib, 0), d.disk_mib) AS disk_mib INTO size
    FROM default_size(release.digest, wanted) d;
    SELECT jsonb_build_object('vcpus', vcpus, 'memory_mib', memory_mib, 'disk_mib', disk_mib)
    INTO pooled FROM warm_pools
    WHERE release_id = release.id AND enabled AND asked.disk_mib = 0
          AND (target > 0 AND managed_by <> 'settings'
               OR (vcpus, memory_mib, disk_mib) = (size.vcpus, size.memory_mib, size.disk_mib))
          AND (asked.vcpus, asked.memory_mib) IN ((0, 0), (vcpus, memory_mib))
    ORDER BY (vcpus, memory_mib) <> (size.vcpus, size.memory_mib), disk_mib <> size.disk_mib, id LIMIT 1;
    RETURN wanted || coalesce(pooled, to_jsonb(size))
        || jsonb_build_object('found_digest', release.digest);
END $$;

-- Keeps a digest's contents, if it has any, until the commit. NULL if its release has gone, and
-- pin_release() then looks afresh.
CREATE FUNCTION pin_digest(wanted text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM release_contents WHERE digest = wanted FOR KEY SHARE;
    IF FOUND OR EXISTS (SELECT FROM template_releases WHERE digest = wanted) THEN
        RETURN wanted;
    END IF;
    RETURN NULL;
END $$;

-- As before, but for "found_digest". And the row has no timer until it is created: so its claim changes
-- no indexed column.
CREATE OR REPLACE FUNCTION accept_sandbox(org uuid, key text, request text, sandbox uuid, operation uuid,
                                          default_quota jsonb, wanted jsonb, snapshot uuid, viewer uuid)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance := claim_key(org, key, request, sandbox, operation);
    s sandboxes := jsonb_populate_record(NULL::sandboxes, wanted);
    source snapshots;
    capture captures;
    refusal text;
BEGIN
    IF answer.outcome <> 'accepted' THEN
        RETURN answer;
    END IF;
    PERFORM lock_org(org);

    IF snapshot IS NOT NULL THEN
        SELECT * INTO source FROM snapshots
        WHERE id = snapshot AND org_id = org AND sees_project(viewer, project_id) FOR SHARE;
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
        s.template_digest := source.template_digest;
    ELSE
        s.template_digest := pin_digest(wanted->>'found_digest');
    END IF;

    -- Unless it is asked for, a project's data does not land where all can see it.
    s.project_id := coalesce(s.project_id, source.project_id, org);
    refusal := check_quotas(s.project_id, default_quota,
                            (1, s.vcpus, s.memory_mib, s.disk_mib, 0)::amounts);
    IF refusal IS NOT NULL THEN
        RETURN refuse_request(org, key, refusal);
    END IF;

    INSERT INTO sandboxes (id, org_id, project_id, user_id, name, template, template_digest,
                           capture_id, vcpus, memory_mib, disk_mib, requested_resources, env,
                           metadata, lifecycle, network_policy, egress_profiles, idle_check_at)
    VALUES (sandbox, org, s.project_id, s.user_id, s.name, s.template, s.template_digest,
            source.capture_id, s.vcpus, s.memory_mib, s.disk_mib, s.requested_resources,
            coalesce(s.env, source.env, '{}'), coalesce(s.metadata, '{}'),
            coalesce(s.lifecycle, default_lifecycle(org, s.template)), s.network_policy,
            coalesce(s.egress_profiles, '[]'), NULL);
    INSERT INTO operations (id, org_id, sandbox_id, verb) VALUES (operation, org, sandbox, 'create');
    RETURN answer;
END $$;

-- Pools.

-- As before, with one look at the last minute for all policies. Without the upper bound on ids, the
-- planner would expect a third of the table.
CREATE OR REPLACE FUNCTION plan_pools(defaults jsonb, seed_target integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- An id begins with its time.
    minute_ago uuid := rpad(lpad(to_hex((extract(epoch FROM now()) * 1000)::bigint - 60000), 12, '0'),
                            32, '0');
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('warm pools'));
    WITH demand AS MATERIALIZED (
        SELECT template_digest, vcpus, memory_mib, disk_mib, count(*) FROM sandboxes
        WHERE id BETWEEN minute_ago AND 'ffffffff-ffff-ffff-ffff-ffffffffffff'
              AND parent_id IS NULL GROUP BY 1, 2, 3, 4),
    wishes AS (
        SELECT r.id AS release_id, p.vcpus, p.memory_mib, d.disk_mib, p.refill_per_tick, p.max_warming,
               'policy' AS managed_by,
               least(p.max_ready, greatest(p.min_ready, (
                   SELECT s.count FROM demand s
                   WHERE s.template_digest = r.digest
                         AND (s.vcpus, s.memory_mib, s.disk_mib) = (p.vcpus, p.memory_mib, d.disk_mib))))
                   AS target
        FROM warm_pool_policies p,
             LATERAL (SELECT * FROM template_releases r WHERE template_id = p.template_id
                      ORDER BY EXISTS (SELECT FROM template_tags WHERE template_id = r.template_id
                                       AND tag = 'latest' AND digest = r.digest) DESC, created_at DESC
                      LIMIT p.retain_releases) r,
             default_size(r.digest, defaults) d
        WHERE p.enabled
        UNION ALL
        SELECT r.id, d.vcpus, d.memory_mib, d.disk_mib, 5, 10, 'settings', seed_target
        FROM find_release(NULL, 'seed') r, default_size(r.digest, defaults) d),
    planned AS (
        SELECT DISTINCT ON (release_id, vcpus, memory_mib, disk_mib) * FROM wishes
        ORDER BY release_id, vcpus, memory_mib, disk_mib, managed_by),
    dropped AS (
        DELETE FROM warm_pools WHERE managed_by <> 'manual' AND (release_id, vcpus, memory_mib, disk_mib)
            NOT IN (SELECT release_id, vcpus, memory_mib, disk_mib FROM planned))
    INSERT INTO warm_pools AS w (release_id, vcpus, memory_mib, disk_mib, refill_per_tick, max_warming,
                                 managed_by, target)
    SELECT * FROM planned
    EXCEPT SELECT release_id, vcpus, memory_mib, disk_mib, refill_per_tick, max_warming, managed_by,
                  target FROM warm_pools
    ON CONFLICT (release_id, vcpus, memory_mib, disk_mib) DO UPDATE
        SET target = excluded.target, refill_per_tick = excluded.refill_per_tick,
            max_warming = excluded.max_warming, managed_by = excluded.managed_by
        WHERE w.managed_by <> 'manual';
END $$;
