-- The catalogue of templates, and warm pools.

-- Any table can keep captures, by a trigger:
--
--   AFTER INSERT OR DELETE OR UPDATE OF c ON t FOR EACH ROW EXECUTE FUNCTION hold_capture('c', 'durable')
--
-- With 'local' in place of 'durable' it does not ask for an upload. A capture that is being purged
-- cannot be held, which is an error.
ALTER TABLE captures
    ADD holders integer NOT NULL DEFAULT 0,
    ADD durable_holders integer NOT NULL DEFAULT 0,
    -- Of its disk, from the store's DigestDisk. Set once a release is to be made of it.
    ADD disk_digest text,
    ADD disk_mib integer;

CREATE FUNCTION hold_capture() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    taken uuid := to_jsonb(NEW)->>TG_ARGV[0];
    dropped uuid := to_jsonb(OLD)->>TG_ARGV[0];
    durable integer := (TG_ARGV[1] = 'durable')::integer;
BEGIN
    IF taken IS NOT DISTINCT FROM dropped THEN
        RETURN NULL;
    END IF;
    IF taken IS NOT NULL THEN
        UPDATE captures SET holders = holders + 1, durable_holders = durable_holders + durable
        WHERE id = taken AND state = 'ready';
        IF NOT FOUND THEN
            RAISE 'capture % has been deleted', taken USING ERRCODE = 'invalid_parameter_value';
        END IF;
    END IF;
    IF dropped IS NOT NULL THEN
        UPDATE captures SET holders = holders - 1, durable_holders = durable_holders - durable
        WHERE id = dropped;
        INSERT INTO released_captures VALUES (dropped);
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE VIEW pending_uploads AS
SELECT * FROM captures c WHERE state = 'ready' AND durable_at IS NULL
    AND (durable_holders > 0 OR EXISTS (SELECT FROM sandboxes WHERE capture_id = c.id)
         OR EXISTS (SELECT FROM snapshots WHERE capture_id = c.id AND kind <> 'checkpoint'));

-- Whoever changes a template's releases, tags or pools locks its row first.
CREATE TABLE templates (
    id uuid PRIMARY KEY DEFAULT uuid7(),
    -- NULL for one that all organizations share.
    org_id uuid REFERENCES orgs ON DELETE CASCADE,
    name text NOT NULL,
    description text,
    -- It comes from SPACE_IMAGE_DIR, and only the scheduler changes its releases and tags.
    is_builtin boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX templates_by_name ON templates (name, coalesce(org_id::text, ''));
CREATE INDEX templates_by_org ON templates (org_id);

CREATE FUNCTION limit_templates() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT count(*) FROM templates WHERE org_id = NEW.org_id) > 1000 THEN
        RAISE 'an organization has at most 1000 templates' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER template_limit AFTER INSERT ON templates
    FOR EACH ROW EXECUTE FUNCTION limit_templates();

INSERT INTO templates (name, is_builtin, created_at, updated_at)
SELECT name, true, min(created_at), max(created_at) FROM template_releases GROUP BY name;

-- What a digest stands for, unless it is that of an image in SPACE_IMAGE_DIR. A row never changes its
-- meaning, and stays while a release, a sandbox or a snapshot has its digest. So deleting a template
-- takes only names away.
--
-- In a config all but "version" may be missing, and other members are kept without effect:
--
--   {"version": 1, "env": {NAME: value}, "workdir": "/path", "user": "name or uid[:group or gid]",
--    "start": [argv], "ready": [argv], "ready_timeout_s", "vcpus", "memory_mib"}
CREATE TABLE release_contents (
    digest text PRIMARY KEY,
    capture_id uuid NOT NULL REFERENCES captures,
    config jsonb NOT NULL CHECK (config->'version' IS NOT DISTINCT FROM '1'),
    -- The least that a sandbox can have.
    disk_mib integer NOT NULL
);
CREATE INDEX release_contents_by_capture ON release_contents (capture_id);
CREATE TRIGGER release_capture_held AFTER INSERT OR DELETE OR UPDATE OF capture_id ON release_contents
    FOR EACH ROW EXECUTE FUNCTION hold_capture('capture_id', 'durable');
CREATE INDEX sandboxes_by_digest ON sandboxes (template_digest) WHERE state <> 'deleted';
CREATE INDEX snapshots_by_digest ON snapshots (template_digest);

ALTER TABLE template_tags
    DROP CONSTRAINT template_tags_pkey,
    DROP CONSTRAINT template_tags_name_digest_fkey,
    ADD template_id uuid;
ALTER TABLE template_releases
    DROP CONSTRAINT template_releases_pkey,
    ADD id uuid PRIMARY KEY DEFAULT uuid7(),
    ADD template_id uuid REFERENCES templates ON DELETE CASCADE;
UPDATE template_releases r SET template_id = t.id FROM templates t WHERE t.name = r.name;
UPDATE template_tags g SET template_id = t.id FROM templates t WHERE t.name = g.name;
ALTER TABLE template_releases ALTER template_id SET NOT NULL, ADD UNIQUE (template_id, digest);
CREATE INDEX template_releases_by_digest ON template_releases (digest);
ALTER TABLE template_tags
    ADD PRIMARY KEY (template_id, tag),
    ADD FOREIGN KEY (template_id, digest) REFERENCES template_releases (template_id, digest)
        ON DELETE CASCADE;

-- The release that name, name:tag or name@sha256:prefix stands for: the organization's own if it has
-- one, else a shared one. `base` means `seed` until it has a release.
CREATE FUNCTION find_release(org uuid, reference text) RETURNS SETOF template_releases
LANGUAGE plpgsql STABLE ROWS 1 AS $$
DECLARE
    wanted text := template_name(reference);
    prefix text := split_part(reference, '@sha256:', 2);
BEGIN
    IF wanted = 'base' AND NOT has_releases(org, wanted) THEN
        wanted := 'seed';
    END IF;
    RETURN QUERY
    SELECT r.* FROM templates t JOIN template_releases r ON r.template_id = t.id
    WHERE t.name = wanted AND (t.org_id IS NULL OR t.org_id = org) AND r.digest = CASE
        WHEN prefix <> '' THEN (SELECT min(digest) FROM template_releases WHERE template_id = t.id
                                AND starts_with(digest, prefix) HAVING count(*) = 1)
        ELSE (SELECT digest FROM template_tags WHERE template_id = t.id
              AND tag = coalesce(nullif(split_part(reference, ':', 2), ''), 'latest')) END
    ORDER BY t.org_id NULLS LAST LIMIT 1;
END $$;

CREATE FUNCTION has_releases(org uuid, wanted text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM templates t JOIN template_releases r ON r.template_id = t.id
                   WHERE t.name = wanted AND (t.org_id IS NULL OR t.org_id = org));
END $$;

-- A sandbox gets its digest as it is inserted. A claim tries again with this, since the scheduler may
-- have learnt of SPACE_IMAGE_DIR only after the create was accepted. It is not told the organization,
-- so it takes `base` for `seed` only while none has a `base`.
CREATE OR REPLACE FUNCTION resolve_template(reference text) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF template_name(reference) = 'base'
       AND EXISTS (SELECT FROM templates WHERE name = 'base' AND org_id IS NOT NULL) THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT digest FROM find_release(NULL, reference) r JOIN templates t ON t.id = r.template_id
            WHERE t.is_builtin AND NOT EXISTS (SELECT FROM release_contents WHERE digest = r.digest));
END $$;

CREATE FUNCTION pin_release() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    release record;
BEGIN
    SELECT r.digest, c.digest IS NOT NULL AS has_contents INTO release
    FROM find_release(NEW.org_id, NEW.template) r LEFT JOIN release_contents c USING (digest);
    IF release.has_contents THEN
        SELECT digest INTO NEW.template_digest FROM release_contents WHERE digest = release.digest
        FOR KEY SHARE;
    ELSE
        NEW.template_digest := release.digest;
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER sandbox_release BEFORE INSERT ON sandboxes FOR EACH ROW
    WHEN (NEW.template_digest IS NULL AND NEW.capture_id IS NULL AND NEW.parent_id IS NULL)
    EXECUTE FUNCTION pin_release();

CREATE VIEW unused_contents AS
SELECT digest FROM release_contents c
WHERE NOT EXISTS (SELECT FROM template_releases WHERE digest = c.digest)
      AND NOT EXISTS (SELECT FROM sandboxes WHERE template_digest = c.digest AND state <> 'deleted')
      AND NOT EXISTS (SELECT FROM snapshots WHERE template_digest = c.digest);

-- It looks again under the lock, for what has been pinned or published meanwhile.
CREATE FUNCTION drop_unused_contents() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    locked text[] := ARRAY(SELECT digest FROM release_contents
                           WHERE digest IN (SELECT digest FROM unused_contents) FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM release_contents
    WHERE digest = ANY (locked) AND digest IN (SELECT digest FROM unused_contents);
END $$;

-- Makes the template unless it exists, and locks it. A NULL `org` is for a shared one.
CREATE FUNCTION claim_template(org uuid, wanted text) RETURNS templates LANGUAGE plpgsql AS $$
DECLARE
    t templates;
BEGIN
    INSERT INTO templates (org_id, name) VALUES (org, wanted)
    ON CONFLICT (name, coalesce(org_id::text, '')) DO UPDATE SET updated_at = templates.updated_at
    RETURNING * INTO t;
    RETURN t;
END $$;

-- The caller has locked the template.
CREATE FUNCTION move_tag(release template_releases, new_tag text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO template_tags AS g (template_id, name, tag, digest)
    VALUES (release.template_id, release.name, new_tag, release.digest)
    ON CONFLICT (template_id, tag) DO UPDATE SET digest = excluded.digest
        WHERE g.digest <> excluded.digest;
    IF NOT FOUND THEN
        RETURN;
    ELSIF (SELECT count(*) FROM template_tags WHERE template_id = release.template_id) > 1000 THEN
        RAISE 'a template has at most 1000 tags' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    UPDATE templates SET updated_at = now() WHERE id = release.template_id;
END $$;

CREATE FUNCTION add_release(t templates, new_digest text, size bigint) RETURNS template_releases
LANGUAGE plpgsql AS $$
DECLARE
    release template_releases;
BEGIN
    SELECT * INTO release FROM template_releases WHERE template_id = t.id AND digest = new_digest;
    IF NOT FOUND THEN
        IF NOT t.is_builtin
           AND (SELECT count(*) FROM template_releases WHERE template_id = t.id) >= 1000 THEN
            RAISE 'a template has at most 1000 releases; delete some with `spaceport template rm`'
                USING ERRCODE = 'invalid_parameter_value';
        END IF;
        INSERT INTO template_releases (template_id, name, digest, size_bytes)
        VALUES (t.id, t.name, new_digest, size) RETURNING * INTO release;
        UPDATE templates SET updated_at = now() WHERE id = t.id;
    END IF;
    RETURN release;
END $$;

-- An image in SPACE_IMAGE_DIR. It takes over a shared template of its name.
CREATE FUNCTION record_image(image_name text, image_digest text, size bigint, is_current boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t templates := claim_template(NULL, image_name);
    release template_releases := add_release(t, image_digest, size);
BEGIN
    UPDATE templates SET is_builtin = true WHERE id = t.id AND NOT is_builtin;
    IF is_current THEN
        PERFORM move_tag(release, 'latest');
    END IF;
END $$;

CREATE FUNCTION release_digest(disk_digest text, config jsonb) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT encode(sha256(convert_to('spaceport release 1 ' || disk_digest || ' ' || config::text,
                                    'UTF8')), 'hex')
$$;

-- The one way to make a release; release_prepare() in the scheduler comes first. It makes the template
-- if need be, and can be repeated. The caller has checked the names, and holds the capture.
CREATE FUNCTION publish_release(org uuid, template text, capture uuid, new_config jsonb, tags text[])
RETURNS template_releases LANGUAGE plpgsql AS $$
DECLARE
    t templates := claim_template(org, template);
    c captures;
    new_digest text;
    release template_releases;
BEGIN
    IF t.is_builtin THEN
        RAISE 'the shared template % comes from SPACE_IMAGE_DIR; choose another name', template
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
    SELECT * INTO STRICT c FROM captures WHERE id = capture AND disk_digest IS NOT NULL;
    new_digest := release_digest(c.disk_digest, new_config);
    -- An equal disk that never became durable may have been lost.
    INSERT INTO release_contents AS old VALUES (new_digest, capture, new_config, c.disk_mib)
    ON CONFLICT (digest) DO UPDATE SET capture_id = capture
        WHERE (SELECT durable_at FROM captures WHERE id = old.capture_id) IS NULL;
    release := add_release(t, new_digest, coalesce(c.size_bytes, 0));
    PERFORM move_tag(release, tag) FROM unnest(tags) tag;
    RETURN release;
END $$;

-- What an organization's releases add to its storage. A disk that several have counts once.
CREATE FUNCTION template_storage_mib(org uuid) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(sum((size_bytes + 1048575) / 1048576), 0) FROM captures
            WHERE id IN (SELECT capture_id FROM templates t
                             JOIN template_releases r ON r.template_id = t.id
                             JOIN release_contents USING (digest)
                         WHERE t.org_id = org));
END $$;

-- What the node's store has, as the scheduler last saw it.
CREATE TABLE base_snapshots (
    id text PRIMARY KEY,
    digest text NOT NULL,
    vcpus integer NOT NULL,
    memory_mib integer NOT NULL,
    size_bytes bigint NOT NULL
);

-- Keeps pools for a template's `latest` and its newest other releases, `retain_releases` in all.
CREATE TABLE warm_pool_policies (
    id uuid PRIMARY KEY DEFAULT uuid7(),
    template_id uuid NOT NULL REFERENCES templates ON DELETE CASCADE,
    vcpus integer NOT NULL,
    memory_mib integer NOT NULL,
    min_ready integer NOT NULL,
    max_ready integer NOT NULL,
    retain_releases integer NOT NULL,
    refill_per_tick integer NOT NULL,
    max_warming integer NOT NULL,
    enabled boolean NOT NULL,
    UNIQUE (template_id, vcpus, memory_mib)
);

CREATE TABLE warm_pools (
    id uuid PRIMARY KEY DEFAULT uuid7(),
    release_id uuid NOT NULL REFERENCES template_releases ON DELETE CASCADE,
    vcpus integer NOT NULL,
    memory_mib integer NOT NULL,
    disk_mib integer NOT NULL,
    target integer NOT NULL,
    refill_per_tick integer NOT NULL DEFAULT 5,
    max_warming integer NOT NULL DEFAULT 10,
    enabled boolean NOT NULL DEFAULT true,
    -- plan_pools() makes and drops all but the 'manual' ones.
    managed_by text NOT NULL CHECK (managed_by IN ('manual', 'policy', 'settings')),
    -- As the node last reported.
    ready integer NOT NULL DEFAULT 0,
    warming integer NOT NULL DEFAULT 0,
    problem text,
    UNIQUE (release_id, vcpus, memory_mib, disk_mib)
);

-- The size of a release's sandboxes unless they ask for another. `defaults` has that of the settings.
CREATE FUNCTION size_for(config jsonb, least_disk_mib integer, defaults jsonb)
RETURNS TABLE (vcpus integer, memory_mib integer, disk_mib integer) LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(config->'vcpus', defaults->'vcpus')::integer,
           coalesce(config->'memory_mib', defaults->'memory_mib')::integer,
           greatest(least_disk_mib, (defaults->'disk_mib')::integer)
$$;

CREATE FUNCTION default_size(wanted text, defaults jsonb)
RETURNS TABLE (vcpus integer, memory_mib integer, disk_mib integer) LANGUAGE sql STABLE AS $$
    SELECT size.* FROM (SELECT) one LEFT JOIN release_contents c ON c.digest = wanted,
                       size_for(c.config, c.disk_mib, defaults) size
$$;

-- Takes the `wanted` of accept_create(), and fills in the sizes that were not asked for: those of a
-- pool that can serve it, or else the release's.
CREATE FUNCTION fit_to_release(org uuid, wanted jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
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
    RETURN wanted || coalesce(pooled, to_jsonb(size));
END $$;

-- Brings the pools that are not 'manual' up to date. A policy's pool holds as many VMs as its
-- release and size had creates in the last minute, within the policy's bounds.
CREATE FUNCTION plan_pools(defaults jsonb, seed_target integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    -- An id begins with its time.
    minute_ago uuid := rpad(lpad(to_hex((extract(epoch FROM now()) * 1000)::bigint - 60000), 12, '0'),
                            32, '0');
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('warm pools'));
    WITH wishes AS (
        SELECT r.id AS release_id, p.vcpus, p.memory_mib, d.disk_mib, p.refill_per_tick, p.max_warming,
               'policy' AS managed_by,
               least(p.max_ready, greatest(p.min_ready, (
                   SELECT count(*) FROM sandboxes s
                   WHERE s.id > minute_ago AND s.template_digest = r.digest AND s.parent_id IS NULL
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
