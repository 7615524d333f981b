-- Projects, roles, quotas, and the throttle on logins.

-- A `quota` is an object with any of "sandboxes", "vcpus", "memory_mib", "storage_mib" and
-- "snapshots"; an organization's may also have "requests_per_second". What an organization's leaves
-- out is the api's default, and what a project's leaves out is not limited.
ALTER TABLE orgs ADD quota jsonb NOT NULL DEFAULT '{}';

-- An organization's default project has the organization's id, and all of its users as members.
CREATE TABLE projects (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL REFERENCES orgs ON DELETE CASCADE,
    name text NOT NULL,
    quota jsonb NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (org_id, name)
);
INSERT INTO projects (id, org_id, name, created_at) SELECT id, id, 'default', created_at FROM orgs;

CREATE FUNCTION add_default_project() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO projects (id, org_id, name) VALUES (NEW.id, NEW.id, 'default');
    RETURN NULL;
END $$;

CREATE TRIGGER default_project AFTER INSERT ON orgs
    FOR EACH ROW EXECUTE FUNCTION add_default_project();

CREATE TABLE project_members (
    user_id uuid NOT NULL REFERENCES users ON DELETE CASCADE,
    project_id uuid NOT NULL REFERENCES projects ON DELETE CASCADE,
    PRIMARY KEY (user_id, project_id)
);
CREATE INDEX project_members_by_project ON project_members (project_id);

ALTER TABLE users
    -- An observer reads the nodes. An operator also manages organizations, quotas and the CA.
    ADD platform_role text NOT NULL DEFAULT 'none'
        CHECK (platform_role IN ('none', 'observer', 'operator')),
    -- Neither the user's logins nor their keys work.
    ADD disabled boolean NOT NULL DEFAULT false;
CREATE INDEX users_by_org ON users (org_id, id);
CREATE INDEX login_tokens_by_user ON login_tokens (user_id);

-- Until now every administrator could read the nodes, and the first organization's rotate the CA.
UPDATE users SET platform_role = CASE org_id
    WHEN (SELECT id FROM orgs ORDER BY created_at, id LIMIT 1) THEN 'operator' ELSE 'observer' END
WHERE role = 'organization_admin';

ALTER TABLE api_keys
    -- The only project that it may use.
    ADD project_id uuid REFERENCES projects ON DELETE CASCADE,
    ADD expires_at timestamptz;
CREATE INDEX api_keys_by_org ON api_keys (org_id, id);

-- No foreign keys: the row of a deleted sandbox may outlive its project and its user. A project is
-- deleted under its organization's lock, which a create takes too.
ALTER TABLE sandboxes
    ADD project_id uuid,
    -- Who created it, or its first ancestor. NULL for a key that belongs to no user.
    ADD user_id uuid;
UPDATE sandboxes SET project_id = org_id;
ALTER TABLE sandboxes ALTER project_id SET NOT NULL;

ALTER TABLE snapshots ADD project_id uuid;
UPDATE snapshots SET project_id = org_id;
ALTER TABLE snapshots ALTER project_id SET NOT NULL;

CREATE FUNCTION choose_project() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_TABLE_NAME = 'snapshots' THEN
        SELECT project_id INTO NEW.project_id FROM sandboxes WHERE id = NEW.sandbox_id;
    END IF;
    NEW.project_id := coalesce(NEW.project_id, NEW.org_id);
    RETURN NEW;
END $$;

CREATE TRIGGER sandbox_project BEFORE INSERT ON sandboxes
    FOR EACH ROW WHEN (NEW.project_id IS NULL) EXECUTE FUNCTION choose_project();
CREATE TRIGGER snapshot_project BEFORE INSERT ON snapshots
    FOR EACH ROW WHEN (NEW.project_id IS NULL) EXECUTE FUNCTION choose_project();

-- Whether a project of the viewer's own organization is open to them. `viewer` is NULL for one who
-- sees all, a project's id for a key that is confined to it, or else a user's id.
CREATE FUNCTION sees_project(viewer uuid, project uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN viewer IS NULL OR viewer = project
        OR EXISTS (SELECT FROM users WHERE id = viewer AND org_id = project)
        OR EXISTS (SELECT FROM project_members WHERE user_id = viewer AND project_id = project);
END $$;

-- Each failed login puts its keys in debt for a while. See services/api/core/login.c.
CREATE TABLE login_debts (
    key_hash text PRIMARY KEY,
    paid_off_at timestamptz NOT NULL
);

-- Adds `tries` intervals to each key's debt; a negative number takes them back. Returns false, and
-- adds nothing, if a key has used up its burst.
CREATE FUNCTION charge_login(keys text[], intervals_s integer[], bursts integer[], tries integer)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF tries <> 0 THEN
        PERFORM pg_advisory_xact_lock(hashtext('logins'), hashtext(keys[1]));
    END IF;
    IF tries >= 0 AND EXISTS (
        SELECT FROM unnest(keys, intervals_s, bursts) AS k (key_hash, interval_s, burst)
            JOIN login_debts USING (key_hash)
        WHERE paid_off_at > clock_timestamp() + (burst - 1) * interval_s * interval '1 s') THEN
        RETURN false;
    END IF;
    INSERT INTO login_debts
    SELECT key_hash, greatest(paid_off_at, clock_timestamp()) + tries * interval_s * interval '1 s'
    FROM unnest(keys, intervals_s) AS k (key_hash, interval_s) LEFT JOIN login_debts USING (key_hash)
    WHERE tries <> 0
    ON CONFLICT (key_hash) DO UPDATE SET paid_off_at = excluded.paid_off_at;
    RETURN true;
END $$;

-- Quotas. A request is charged, as it is accepted, for the most that it can come to. Usage is
-- computed from the rows and never stored, so no crash can leave it wrong; and whatever can raise it
-- holds the organization's lock, so it is exact.

CREATE TYPE amounts AS (sandboxes bigint, vcpus bigint, memory_mib bigint, storage_mib bigint,
                        snapshots bigint);

-- What a sandbox holds if these verbs are to come, which may give it up to this size. A suspended
-- one keeps its vCPUs and memory, so that no wake fails over a quota.
CREATE FUNCTION held_by(s sandboxes, verbs text[], new_vcpus integer, new_memory_mib integer)
RETURNS SETOF amounts LANGUAGE sql STABLE AS $$
    SELECT counts::integer::bigint,
           CASE WHEN runs THEN greatest(s.vcpus, (s.requested_resources->>'vcpus')::integer, new_vcpus)
                ELSE 0 END::bigint,
           CASE WHEN runs THEN greatest(s.memory_mib, (s.requested_resources->>'memory_mib')::integer,
                                        new_memory_mib) ELSE 0 END::bigint,
           CASE WHEN counts OR s.runtime IS NOT NULL THEN s.disk_mib ELSE 0 END::bigint, 0::bigint
    FROM (SELECT s.state <> 'failed' OR verbs && '{stop,kill,rollback}',
                 s.state NOT IN ('stopped', 'failed') OR verbs && '{start,rollback}')
        AS flags (counts, runs)
$$;

-- The same with its open operations, and one more if `new_verb` is given.
CREATE FUNCTION reserved_by(s sandboxes, new_verb text, new_args jsonb) RETURNS SETOF amounts
LANGUAGE sql STABLE AS $$
    SELECT held.*
    FROM (SELECT array_agg(verb) AS verbs, max((args->'resources'->>'vcpus')::integer) AS vcpus,
                 max((args->'resources'->>'memory_mib')::integer) AS memory_mib
          FROM (SELECT verb, args FROM operations WHERE sandbox_id = s.id AND completed_at IS NULL
                UNION ALL SELECT new_verb, new_args) o) coming,
         LATERAL (SELECT max(c.vcpus) AS vcpus, max(c.memory_mib) AS memory_mib FROM captures c
                  WHERE 'rollback' = ANY (verbs) AND c.id = ANY (
                      ARRAY(SELECT capture_id FROM snapshots WHERE sandbox_id = s.id)
                      || ARRAY[s.capture_id, s.fallback_capture_id])) earlier,
         held_by(s, verbs, greatest(coming.vcpus, earlier.vcpus),
                 greatest(coming.memory_mib, earlier.memory_mib)) held
$$;

-- Of the whole organization if `project` is NULL. Until a snapshot is ready it counts as all of its
-- sandbox's disk and memory.
CREATE FUNCTION usage_of(org uuid, project uuid) RETURNS amounts
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    total amounts;
    -- Few have an operation that can add to what they hold, and only those need a closer look.
    growing uuid[] := ARRAY(
        SELECT sandbox_id FROM operations WHERE org_id = org AND completed_at IS NULL
        AND verb IN ('start', 'stop', 'kill', 'rollback', 'update'));
BEGIN
    SELECT coalesce(sum(sandboxes), 0), coalesce(sum(vcpus), 0), coalesce(sum(memory_mib), 0),
           coalesce(sum(storage_mib), 0), coalesce(sum(snapshots), 0) INTO total
    FROM (SELECT r.* FROM sandboxes s, held_by(s, '{}', NULL, NULL) r
          WHERE s.org_id = org AND s.state <> 'deleted' AND coalesce(s.project_id = project, true)
                AND s.id <> ALL (growing)
          UNION ALL
          SELECT r.* FROM sandboxes s, reserved_by(s, NULL, NULL) r
          WHERE s.id = ANY (growing) AND s.state <> 'deleted' AND coalesce(s.project_id = project, true)
          UNION ALL
          SELECT 0, 0, 0,
                 coalesce((SELECT (size_bytes + 1048575) / 1048576 FROM captures WHERE id = n.capture_id),
                          (SELECT disk_mib + memory_mib FROM sandboxes WHERE id = n.sandbox_id)),
                 (kind = 'manual')::integer
          FROM snapshots n
          WHERE org_id = org AND state <> 'failed' AND coalesce(project_id = project, true)) parts;
    RETURN total;
END $$;

-- NULL if `wanted` more fits, else what to tell the caller.
CREATE FUNCTION excess(org uuid, project uuid, quota jsonb, wanted amounts) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    most amounts := jsonb_populate_record(NULL::amounts, quota);
BEGIN
    -- Most creates end here: only their number is limited, and that is far from its limit.
    IF (wanted.vcpus > 0 AND most.vcpus IS NOT NULL
        OR wanted.memory_mib > 0 AND most.memory_mib IS NOT NULL
        OR wanted.storage_mib > 0 AND most.storage_mib IS NOT NULL
        OR wanted.snapshots > 0 AND most.snapshots IS NOT NULL) IS NOT TRUE THEN
        IF most.sandboxes IS NULL OR wanted.sandboxes = 0 THEN
            RETURN NULL;
        ELSIF (SELECT count(*) FROM sandboxes WHERE org_id = org AND state <> 'deleted')
              + wanted.sandboxes <= most.sandboxes THEN
            RETURN NULL;
        END IF;
    END IF;
    RETURN (SELECT format('this would take the %s over its quota of %s %s: %s in use, %s more needed',
                          CASE WHEN project IS NULL THEN 'organization' ELSE 'project' END,
                          allowed, unit, used, more)
            FROM usage_of(org, project) u, LATERAL (VALUES
                ('sandboxes', most.sandboxes, u.sandboxes, wanted.sandboxes),
                ('snapshots', most.snapshots, u.snapshots, wanted.snapshots),
                ('vCPUs', most.vcpus, u.vcpus, wanted.vcpus),
                ('MiB of memory', most.memory_mib, u.memory_mib, wanted.memory_mib),
                ('MiB of storage', most.storage_mib, u.storage_mib, wanted.storage_mib))
                AS line (unit, allowed, used, more)
            WHERE more > 0 AND used + more > allowed LIMIT 1);
END $$;

-- An organization's lock comes before any sandbox's.
CREATE FUNCTION lock_org(org uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1, hashtext(org::text));
END $$;

-- NULL, or the outcome of a request that is refused. The caller holds the organization's lock.
CREATE FUNCTION check_quotas(project uuid, defaults jsonb, wanted amounts) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    owner record;
BEGIN
    SELECT p.org_id, o.quota AS of_org, p.quota AS of_project INTO owner
    FROM projects p JOIN orgs o ON o.id = p.org_id WHERE p.id = project;
    IF NOT FOUND THEN
        RETURN 'no_project';
    END IF;
    RETURN 'quota:' || coalesce(excess(owner.org_id, NULL, defaults || owner.of_org, wanted),
                                CASE WHEN owner.of_project <> '{}'
                                     THEN excess(owner.org_id, project, owner.of_project, wanted) END);
END $$;

DROP FUNCTION accept_create, accept_action, fits_quota;

-- `wanted` has columns of the new row. With a snapshot, what it leaves out comes from there.
CREATE FUNCTION accept_create(org uuid, key text, request text, sandbox uuid, operation uuid,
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
                           metadata, lifecycle, network_policy, egress_profiles)
    VALUES (sandbox, org, s.project_id, s.user_id, s.name, s.template, source.template_digest,
            source.capture_id, s.vcpus, s.memory_mib, s.disk_mib, s.requested_resources,
            coalesce(s.env, source.env, '{}'), coalesce(s.metadata, '{}'),
            coalesce(s.lifecycle, default_lifecycle(org, s.template)), s.network_policy,
            coalesce(s.egress_profiles, '[]'));
    INSERT INTO operations (id, org_id, sandbox_id, verb) VALUES (operation, org, sandbox, 'create');
    RETURN answer;
END $$;

-- What accepting the verb adds to the usage.
CREATE FUNCTION wanted_by(s sandboxes, verb text, args jsonb) RETURNS amounts
LANGUAGE plpgsql STABLE AS $$
DECLARE
    children integer := jsonb_array_length(args->'children');
    before amounts;
    after amounts;
BEGIN
    IF verb = 'fork' THEN
        -- As if it ran, since its children will.
        SELECT * INTO after FROM reserved_by(s, 'start', NULL);
        RETURN (children, children * after.vcpus, children * after.memory_mib,
                children::bigint * s.disk_mib, 0)::amounts;
    ELSIF verb IN ('snapshot', 'checkpoint', 'enable_snapshots') THEN
        RETURN (0, 0, 0, s.disk_mib + s.memory_mib, (verb = 'snapshot')::integer)::amounts;
    END IF;
    SELECT * INTO before FROM reserved_by(s, NULL, NULL);
    SELECT * INTO after FROM reserved_by(s, verb, args);
    RETURN (after.sandboxes - before.sandboxes, after.vcpus - before.vcpus,
            after.memory_mib - before.memory_mib, after.storage_mib - before.storage_mib, 0)::amounts;
END $$;

-- Queues any verb but a create, with the rows that it is to fill in. Beyond what the scheduler takes,
-- `new_args` may have a snapshot's "label", and an update's "lifecycle" may be null, for the
-- template's default.
CREATE FUNCTION accept_action(org uuid, key text, request text, sandbox uuid, operation uuid,
                              new_verb text, new_args jsonb, default_quota jsonb, backlog integer)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance := claim_key(org, key, request, sandbox, operation);
    may_grow boolean := new_args ? 'resources' OR new_verb IN (
        'fork', 'snapshot', 'checkpoint', 'enable_snapshots', 'start', 'stop', 'kill', 'rollback');
    s sandboxes;
    wanted amounts;
    refusal text;
    children integer := jsonb_array_length(new_args->'children');
BEGIN
    IF answer.outcome <> 'accepted' THEN
        RETURN answer;
    END IF;
    IF may_grow THEN
        PERFORM lock_org(org);
    END IF;
    SELECT * INTO s FROM sandboxes WHERE id = sandbox AND org_id = org AND state <> 'deleted'
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN refuse_request(org, key, 'not_found');
    END IF;
    IF may_grow THEN
        wanted := wanted_by(s, new_verb, new_args);
        refusal := check_quotas(s.project_id, default_quota, wanted);
    END IF;
    IF refusal IS NOT NULL THEN
        RETURN refuse_request(org, key, refusal);
    ELSIF new_verb <> 'delete' AND (SELECT count(*) FROM operations
                                    WHERE sandbox_id = sandbox AND completed_at IS NULL) >= backlog THEN
        RETURN refuse_request(org, key, 'backlog');
    END IF;

    IF new_verb = 'fork' THEN
        -- The children hold what was charged for them until the capture gives them their size.
        INSERT INTO sandboxes (id, org_id, project_id, user_id, parent_id, template, template_digest,
                               vcpus, memory_mib, disk_mib, requested_resources, env, metadata,
                               lifecycle, network_policy, egress_profiles, history)
        SELECT child::uuid, org, s.project_id, s.user_id, s.id, s.template, s.template_digest,
               wanted.vcpus / children, wanted.memory_mib / children, s.disk_mib,
               s.requested_resources, s.env, s.metadata, s.lifecycle, s.network_policy,
               s.egress_profiles, s.history
        FROM jsonb_array_elements_text(new_args->'children') child;
    ELSIF new_verb IN ('snapshot', 'checkpoint') THEN
        INSERT INTO snapshots (id, org_id, project_id, sandbox_id, kind, label)
        VALUES ((new_args->>'snapshot_id')::uuid, org, s.project_id, sandbox,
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
