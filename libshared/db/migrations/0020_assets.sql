-- What E2B's clients need of builds: a build's id before its steps are known, files by a
-- key of the client's, and tags that point at builds.

-- A build that has its id, and waits to be given its steps.
CREATE TABLE build_reservations (
    id uuid PRIMARY KEY,
    template_id uuid NOT NULL REFERENCES templates ON DELETE CASCADE,
    tags text[] NOT NULL,
    -- {"vcpus", "memory_mib", "max_vcpus", "max_memory_mib"} as in a release's config, where the last
    -- two bound what its sandboxes may ask for, and may be null.
    default_size jsonb NOT NULL,
    min_free_mib integer NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX build_reservations_by_template ON build_reservations (template_id, id);

-- The same members of the settings in its `options`, which are erased when it ends. Those options may
-- now also have "min_free_mib".
ALTER TABLE builds ADD default_size jsonb;
CREATE INDEX builds_by_release ON builds (release_id);

CREATE FUNCTION take_reservation() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM build_reservations WHERE id = NEW.id;
    NEW.default_size := (SELECT jsonb_object_agg(key, value) FROM jsonb_each(NEW.options->'settings')
                         WHERE key IN ('vcpus', 'memory_mib', 'max_vcpus', 'max_memory_mib'));
    RETURN NEW;
END $$;

CREATE TRIGGER reservation_taken BEFORE INSERT ON builds FOR EACH ROW
    WHEN (jsonb_typeof(NEW.options->'settings') = 'object') EXECUTE FUNCTION take_reservation();

-- Of those that were never started, a template keeps the newest 32.
CREATE FUNCTION reserve_build(org uuid, template text, wanted jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t templates := claim_template(org, template);
    v build_reservations := jsonb_populate_record(NULL::build_reservations, wanted);
BEGIN
    INSERT INTO build_reservations VALUES (v.id, t.id, v.tags, v.default_size, v.min_free_mib);
    DELETE FROM build_reservations WHERE id IN (
        SELECT id FROM build_reservations WHERE template_id = t.id ORDER BY id DESC OFFSET 32);
END $$;

-- Several builds can give one release. A release has the last of them, and a tag the one that it was
-- given to. Either may be NULL, or name a build that is no longer kept.
ALTER TABLE template_releases ADD build_id uuid;
ALTER TABLE template_tags ADD build_id uuid, ADD assigned_at timestamptz NOT NULL DEFAULT now();
UPDATE template_releases r
SET build_id = (SELECT id FROM builds WHERE release_id = r.id ORDER BY id DESC LIMIT 1);
UPDATE template_tags g SET assigned_at = r.created_at FROM template_releases r
WHERE (r.template_id, r.digest) = (g.template_id, g.digest);

CREATE FUNCTION note_tag_move() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.build_id := NULL;
    NEW.assigned_at := now();
    RETURN NEW;
END $$;

CREATE TRIGGER tag_moved BEFORE UPDATE OF digest ON template_tags FOR EACH ROW
    EXECUTE FUNCTION note_tag_move();

CREATE FUNCTION credit_build() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    template uuid;
BEGIN
    UPDATE template_releases SET build_id = NEW.id WHERE id = NEW.release_id
    RETURNING template_id INTO template;
    UPDATE template_tags SET build_id = NEW.id, assigned_at = now()
    WHERE template_id = template AND tag = ANY (NEW.tags);
    RETURN NULL;
END $$;

CREATE TRIGGER build_published AFTER UPDATE OF release_id ON builds FOR EACH ROW
    EXECUTE FUNCTION credit_build();

-- Each `build_id` is one of builds_of().
CREATE VIEW tagged_builds AS
SELECT g.template_id, g.tag, g.assigned_at,
       coalesce((SELECT id FROM builds WHERE id = g.build_id), r.build_id, r.id) AS build_id
FROM template_tags g JOIN template_releases r USING (template_id, digest);

-- A release stands in for a build that it has outlived, or never had. A state is that of `builds`, or
-- 'reserved'. `config` has at least the size that was asked for.
CREATE FUNCTION builds_of(t templates)
RETURNS TABLE (id uuid, state text, created_at timestamptz, completed_at timestamptz, config jsonb,
               disk_mib integer) LANGUAGE sql STABLE AS $$
    SELECT id, 'reserved', created_at, NULL::timestamptz, default_size, NULL::integer
    FROM build_reservations WHERE template_id = t.id
    UNION ALL
    SELECT id, state, created_at, completed_at, default_size, NULL FROM builds
    WHERE org_id = t.org_id AND template_name = t.name AND NOT is_shared AND state <> 'succeeded'
          AND coalesce(completed_at >= t.created_at, true)
    UNION ALL
    SELECT coalesce(b.id, r.build_id, r.id), 'succeeded', coalesce(b.created_at, r.created_at),
           coalesce(b.completed_at, r.created_at), c.config, c.disk_mib
    FROM template_releases r LEFT JOIN release_contents c USING (digest)
        LEFT JOIN builds b ON b.release_id = r.id
    WHERE r.template_id = t.id
$$;

-- As before, but where no tag has the name, it may be the id of a build.
CREATE OR REPLACE FUNCTION find_release(org uuid, reference text) RETURNS SETOF template_releases
LANGUAGE plpgsql STABLE ROWS 1 AS $$
DECLARE
    wanted text := template_name(reference);
    prefix text := split_part(reference, '@sha256:', 2);
    label text := coalesce(nullif(split_part(reference, ':', 2), ''), 'latest');
BEGIN
    IF wanted = 'base' AND NOT has_releases(org, wanted) THEN
        wanted := 'seed';
    END IF;
    RETURN QUERY
    SELECT r.* FROM templates t JOIN template_releases r ON r.template_id = t.id
    WHERE t.name = wanted AND (t.org_id IS NULL OR t.org_id = org) AND r.digest = CASE
        WHEN prefix <> '' THEN (SELECT min(digest) FROM template_releases WHERE template_id = t.id
                                AND starts_with(digest, prefix) HAVING count(*) = 1)
        ELSE (SELECT digest FROM template_tags WHERE template_id = t.id AND tag = label) END
    ORDER BY t.org_id NULLS LAST LIMIT 1;
    IF NOT FOUND AND label ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' THEN
        RETURN QUERY
        SELECT r.* FROM templates t JOIN template_releases r ON r.template_id = t.id
        WHERE t.name = wanted AND (t.org_id IS NULL OR t.org_id = org)
              AND (label::uuid IN (r.id, r.build_id)
                   OR r.id = (SELECT release_id FROM builds WHERE id = label::uuid)) LIMIT 1;
    END IF;
END $$;

-- The organization's template of that name, else the shared one, else the one that it stands for.
CREATE FUNCTION find_template(org uuid, wanted text) RETURNS SETOF templates LANGUAGE sql STABLE ROWS 1
AS $$
    SELECT * FROM templates
    WHERE (org_id IS NULL OR org_id = org) AND name IN (wanted, (SELECT name FROM find_release(org, wanted)))
    ORDER BY name <> wanted, org_id NULLS LAST LIMIT 1
$$;

-- The blob that a client has uploaded under a key of its own making.
CREATE TABLE blob_keys (
    org_id uuid NOT NULL REFERENCES orgs ON DELETE CASCADE,
    key text NOT NULL,
    blob_id uuid NOT NULL REFERENCES blobs ON DELETE CASCADE,
    PRIMARY KEY (org_id, key)
);
CREATE INDEX blob_keys_by_blob ON blob_keys (blob_id);
