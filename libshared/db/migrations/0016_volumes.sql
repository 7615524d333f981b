-- Volumes, their mounts and snapshots, and the helper VMs that serve their files.
--
-- A volume at rest is a disk-only capture. A sandbox works on a copy of it, which becomes the
-- volume's capture each time that it is saved, in the commit that ends the sandbox's operation. So a
-- VM that the database has given up cannot change a volume.
--
-- Whoever adds a mount, or adds or deletes a volume, holds the organization's lock. A sandbox's row
-- is locked before its volumes'.

CREATE TABLE volumes (
    id uuid PRIMARY KEY DEFAULT uuid7(),
    org_id uuid NOT NULL REFERENCES orgs ON DELETE CASCADE,
    project_id uuid NOT NULL,
    name text,
    type text NOT NULL DEFAULT 'block',
    size_mib integer NOT NULL,
    -- NULL until it is first saved: each mount of it then makes a new filesystem.
    capture_id uuid REFERENCES captures,
    -- An earlier one that is durable, kept until `capture_id` is.
    fallback_capture_id uuid REFERENCES captures,
    -- False while it waits for the capture of a fork.
    is_ready boolean NOT NULL DEFAULT true,
    -- What it is a clone of, and the sandbox for which it was made if it was not asked for.
    source_id uuid,
    cloned_for uuid,
    created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (project_id, name)
);
CREATE INDEX volumes_by_org ON volumes (org_id, id);
CREATE INDEX volumes_by_capture ON volumes (capture_id);
CREATE INDEX volumes_by_fallback ON volumes (fallback_capture_id) WHERE fallback_capture_id IS NOT NULL;
CREATE TRIGGER capture_held AFTER INSERT OR DELETE OR UPDATE OF capture_id ON volumes
    FOR EACH ROW EXECUTE FUNCTION hold_capture('capture_id', 'durable');
CREATE TRIGGER a_fallback_held AFTER INSERT OR DELETE OR UPDATE OF fallback_capture_id ON volumes
    FOR EACH ROW EXECUTE FUNCTION hold_capture('fallback_capture_id', 'local');

-- It outlives its volume.
CREATE TABLE volume_snapshots (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL REFERENCES orgs ON DELETE CASCADE,
    project_id uuid NOT NULL,
    volume_id uuid NOT NULL,
    label text,
    size_mib integer NOT NULL,
    capture_id uuid REFERENCES captures,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX volume_snapshots_by_org ON volume_snapshots (org_id, id);
CREATE INDEX volume_snapshots_by_capture ON volume_snapshots (capture_id);
CREATE TRIGGER capture_held AFTER INSERT OR DELETE OR UPDATE OF capture_id ON volume_snapshots
    FOR EACH ROW EXECUTE FUNCTION hold_capture('capture_id', 'durable');

-- A mount lasts as long as its sandbox. It may be accepted while one that excludes it is on its way
-- out, and its sandbox then starts only once those of a lower `position` have gone.
CREATE TABLE volume_mounts (
    sandbox_id uuid NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    drive integer NOT NULL,
    position bigint GENERATED ALWAYS AS IDENTITY,
    -- NULL for a read-only copy, out of a snapshot, of a volume that could not be shared.
    volume_id uuid REFERENCES volumes ON DELETE CASCADE,
    path text NOT NULL,
    read_only boolean NOT NULL,
    size_mib integer NOT NULL,
    -- When a save was last made or asked for.
    saved_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (sandbox_id, drive)
);
CREATE INDEX volume_mounts_by_volume ON volume_mounts (volume_id);

-- What a sandbox's drives held when its capture was taken. Its memory has their caches, so it can be
-- restored only with these, whatever has become of the volumes. They are uploaded ahead of it.
CREATE TABLE capture_parts (
    capture_id uuid NOT NULL REFERENCES captures ON DELETE CASCADE,
    drive integer NOT NULL,
    part_id uuid NOT NULL REFERENCES captures,
    volume_id uuid,
    path text NOT NULL,
    read_only boolean NOT NULL,
    size_mib integer NOT NULL,
    PRIMARY KEY (capture_id, drive)
);
CREATE INDEX capture_parts_by_part ON capture_parts (part_id);
CREATE TRIGGER part_held AFTER INSERT OR DELETE OR UPDATE OF part_id ON capture_parts
    FOR EACH ROW EXECUTE FUNCTION hold_capture('part_id', 'local');

-- The volume whose files it serves. Such a sandbox is not listed, and counts against no quota.
ALTER TABLE sandboxes ADD helper_of uuid;
CREATE INDEX sandboxes_that_help ON sandboxes (org_id) WHERE helper_of IS NOT NULL AND state <> 'deleted';

-- The 'create' and 'delete' of a volume have these in place of a sandbox, and end as they begin. A
-- sandbox has one more verb, 'save_volumes'.
ALTER TABLE operations ALTER sandbox_id DROP NOT NULL, ADD volume_id uuid, ADD volume_project_id uuid;

-- For the scheduler.

-- The id under which an operation saves a drive: its own, with another UUID version.
CREATE FUNCTION part_id(operation uuid, drive integer) RETURNS uuid LANGUAGE sql IMMUTABLE AS $$
    SELECT overlay(operation::text PLACING to_hex(8 + drive) FROM 15)::uuid
$$;

-- NULL if it has none. It is volatile so as to see all that was committed before the claim.
CREATE FUNCTION mounts_for_operation(s sandboxes, operation uuid) RETURNS json LANGUAGE plpgsql AS $$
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
            WHERE m.sandbox_id = s.id);
END $$;

-- `sizes` is {drive: bytes} of those that the operation has saved. With `as_parts` they also belong
-- to the capture that it has taken.
CREATE FUNCTION record_drives(sandbox uuid, operation uuid, sizes jsonb, as_parts boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    saved record;
    m volume_mounts;
BEGIN
    FOR saved IN SELECT key::integer AS drive, part_id(operation, key::integer) AS id,
                        value::bigint AS size_bytes FROM jsonb_each_text(sizes) LOOP
        INSERT INTO captures (id, type, node_id, vcpus, memory_mib, size_bytes)
        SELECT saved.id, 'disk', node_id, 0, 0, saved.size_bytes FROM sandboxes WHERE id = sandbox;
        -- A helper's volume may have been deleted meanwhile.
        INSERT INTO released_captures VALUES (saved.id);
        SELECT * INTO m FROM volume_mounts WHERE sandbox_id = sandbox AND drive = saved.drive;
        CONTINUE WHEN NOT FOUND;
        IF as_parts THEN
            INSERT INTO capture_parts
            VALUES (operation, m.drive, saved.id, m.volume_id, m.path, m.read_only, m.size_mib);
        END IF;
        UPDATE volumes v SET capture_id = saved.id, fallback_capture_id = coalesce(
            (SELECT id FROM captures WHERE id = v.capture_id AND durable_at IS NOT NULL),
            fallback_capture_id)
        WHERE id = m.volume_id AND NOT m.read_only;
    END LOOP;
    UPDATE volume_mounts SET saved_at = now() WHERE sandbox_id = sandbox;
END $$;

CREATE FUNCTION release_mounts() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    released uuid[];
BEGIN
    WITH gone AS (DELETE FROM volume_mounts WHERE sandbox_id = NEW.id RETURNING volume_id)
    SELECT array_agg(volume_id) INTO released FROM gone;
    -- Nobody has had the use of a clone whose sandbox never ran, or whose fork was undone.
    IF released IS NOT NULL AND (NEW.runtime IS NULL OR EXISTS (
        SELECT FROM operations WHERE sandbox_id = NEW.id AND verb = 'delete' AND origin = 'fork')) THEN
        DELETE FROM volumes v WHERE id = ANY (released) AND cloned_for = NEW.id;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER mounts_released AFTER UPDATE OF state ON sandboxes FOR EACH ROW
    WHEN (NEW.state = 'deleted' OR NEW.state = 'failed' AND OLD.state = 'creating')
    EXECUTE FUNCTION release_mounts();

-- Joins one that has not begun, so that callers cannot pile them up.
CREATE FUNCTION enqueue_save(sandbox uuid, new_origin text) RETURNS uuid LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM sandboxes WHERE id = sandbox FOR NO KEY UPDATE;
    UPDATE volume_mounts SET saved_at = now() WHERE sandbox_id = sandbox;
    RETURN coalesce((SELECT id FROM operations WHERE sandbox_id = sandbox AND verb = 'save_volumes'
                     AND started_at IS NULL AND completed_at IS NULL LIMIT 1),
                    enqueue_operation(sandbox, uuid7(), 'save_volumes', '{}', new_origin));
END $$;

-- Queues one periodic save that is due, and gives its sandbox. A save would cut short the upload of
-- the last one, so it waits for that.
CREATE FUNCTION save_due_volume(interval_s integer) RETURNS SETOF uuid LANGUAGE plpgsql AS $$
DECLARE
    due uuid;
BEGIN
    SELECT s.id INTO due FROM volume_mounts m JOIN sandboxes s ON s.id = m.sandbox_id
        JOIN volumes v ON v.id = m.volume_id LEFT JOIN captures c ON c.id = v.capture_id
    WHERE NOT m.read_only AND m.saved_at < now() - interval_s * interval '1 s'
          AND (s.state = 'running' OR s.state IN ('paused', 'failed') AND m.saved_at < s.updated_at)
          AND (c.id IS NULL OR c.durable_at IS NOT NULL) AND NOT has_open_operation(s.id)
          AND NOT EXISTS (SELECT FROM shutdown WHERE until > now())
    ORDER BY m.saved_at LIMIT 1 FOR NO KEY UPDATE OF s SKIP LOCKED;
    IF FOUND THEN
        PERFORM enqueue_save(due, 'schedule');
        RETURN NEXT due;
    END IF;
END $$;

-- Quotas. A volume counts with its whole size, and a snapshot with what its files take.

ALTER FUNCTION usage_of RENAME TO usage_of_sandboxes;

CREATE FUNCTION usage_of(org uuid, project uuid) RETURNS amounts
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    total amounts := usage_of_sandboxes(org, project);
BEGIN
    SELECT total.sandboxes - coalesce(sum(h.sandboxes), 0), total.vcpus - coalesce(sum(h.vcpus), 0),
           total.memory_mib - coalesce(sum(h.memory_mib), 0),
           total.storage_mib - coalesce(sum(h.storage_mib), 0), total.snapshots INTO total
    FROM sandboxes s, held_by(s, '{}', NULL, NULL) h
    WHERE s.org_id = org AND s.helper_of IS NOT NULL AND s.state <> 'deleted'
          AND coalesce(s.project_id = project, true);
    total.storage_mib := total.storage_mib
        + CASE WHEN project IS NULL THEN template_storage_mib(org) ELSE 0 END
        + (SELECT coalesce(sum(size_mib), 0) FROM volumes
           WHERE org_id = org AND coalesce(project_id = project, true))
        + (SELECT coalesce(sum((c.size_bytes + 1048575) / 1048576), 0) FROM (
               SELECT capture_id, project_id FROM volume_snapshots WHERE org_id = org
               UNION ALL
               SELECT p.part_id, project_id FROM snapshots JOIN capture_parts p USING (capture_id)
               WHERE org_id = org) n JOIN captures c ON c.id = n.capture_id
           WHERE coalesce(project_id = project, true));
    RETURN total;
END $$;

-- For the api. A refusal is raised, so that all before it is undone, the claim of the key included.
-- Its text is an outcome: 'quota:...', or 'volume:REASON:message'.

CREATE FUNCTION refuse_volume(reason text, message text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'volume:%:%', reason, message USING ERRCODE = 'SV001';
END $$;

-- A NULL `most` sets no limit on their number.
CREATE FUNCTION charge_for_volumes(org uuid, project uuid, default_quota jsonb, most integer,
                                   more bigint, size_mib bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    refusal text := check_quotas(project, default_quota, (0, 0, 0, size_mib, 0)::amounts);
BEGIN
    IF refusal IS NOT NULL THEN
        RAISE '%', refusal USING ERRCODE = 'SV001';
    ELSIF more > 0 AND (SELECT count(*) FROM volumes WHERE org_id = org) + more > most THEN
        PERFORM refuse_volume('volume_capacity', format(
            'this would take the organization over its limit of %s volumes', most));
    END IF;
END $$;

CREATE FUNCTION find_volume(org uuid, viewer uuid, volume uuid) RETURNS volumes LANGUAGE plpgsql AS $$
DECLARE
    v volumes;
BEGIN
    SELECT * INTO v FROM volumes WHERE id = volume AND org_id = org AND sees_project(viewer, project_id);
    IF NOT FOUND THEN
        PERFORM refuse_volume('no_volume', 'no such volume');
    ELSIF NOT v.is_ready THEN
        PERFORM refuse_volume('volume_in_use', format('volume %s is still being cloned', volume));
    END IF;
    RETURN v;
END $$;

CREATE FUNCTION is_leaving(s sandboxes) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT s.state = 'deleting' OR EXISTS (
        SELECT FROM operations WHERE sandbox_id = s.id AND completed_at IS NULL AND verb = 'delete'
        AND origin <> 'idle')
$$;

CREATE FUNCTION dismiss_helper(helper uuid) RETURNS void LANGUAGE sql AS $$
    SELECT enqueue_operation(helper, uuid7(), 'delete', '{}', 'access')
$$;

-- Refuses unless such a mount can be added, and dismisses a helper that is in its way. With
-- `for_good`, a sandbox that is being deleted is in the way too.
CREATE FUNCTION make_way(volume uuid, only_reads boolean, for_good boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    other record;
BEGIN
    FOR other IN SELECT s.id, s.helper_of, is_leaving(s) AS is_leaving, m.read_only,
                        s.id IS NOT DISTINCT FROM v.cloned_for AS may_take_it_along
                 FROM volume_mounts m JOIN sandboxes s ON s.id = m.sandbox_id
                     JOIN volumes v ON v.id = m.volume_id
                 WHERE m.volume_id = volume AND NOT (m.read_only AND only_reads) LOOP
        IF other.helper_of IS NOT NULL THEN
            PERFORM dismiss_helper(other.id) WHERE NOT other.is_leaving;
        ELSIF for_good OR other.may_take_it_along OR NOT other.is_leaving THEN
            PERFORM refuse_volume('volume_in_use', format(
                'volume %s is mounted %s by sandbox sbx_%s, until that is deleted', volume,
                CASE WHEN other.read_only THEN 'read-only' ELSE 'for writing' END, other.id));
        END IF;
    END LOOP;
END $$;

-- Gives a new sandbox the volumes of its snapshot: it shares those that are read-only if it can,
-- and gets clones of the rest.
CREATE FUNCTION inherit_mounts(s sandboxes, default_quota jsonb, most integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    p capture_parts;
    volume uuid;
BEGIN
    FOR p IN SELECT * FROM capture_parts WHERE capture_id = s.capture_id ORDER BY drive LOOP
        IF p.read_only THEN
            SELECT id INTO volume FROM volumes v WHERE id = p.volume_id AND project_id = s.project_id
                AND NOT EXISTS (SELECT FROM volume_mounts WHERE volume_id = v.id AND NOT read_only);
        ELSE
            PERFORM charge_for_volumes(s.org_id, s.project_id, default_quota, most, 1, p.size_mib);
            INSERT INTO volumes (org_id, project_id, size_mib, capture_id, source_id, cloned_for)
            VALUES (s.org_id, s.project_id, p.size_mib, p.part_id, p.volume_id, s.id)
            RETURNING id INTO volume;
        END IF;
        INSERT INTO volume_mounts (sandbox_id, drive, volume_id, path, read_only, size_mib)
        VALUES (s.id, p.drive, volume, p.path, p.read_only, p.size_mib);
    END LOOP;
END $$;

CREATE FUNCTION add_mount(s sandboxes, viewer uuid, wanted volume_mounts, drives integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v volumes := find_volume(s.org_id, viewer, wanted.volume_id);
    present record;
BEGIN
    SELECT count(*), bool_or(volume_id = v.id OR starts_with(path || '/', wanted.path || '/')
                             OR starts_with(wanted.path, path || '/')) AS clashes
    INTO present FROM volume_mounts WHERE sandbox_id = s.id;
    IF v.project_id <> s.project_id THEN
        PERFORM refuse_volume('bad_mount', format(
            'volume %s is in another project than the sandbox: name its project', v.id));
    ELSIF present.count >= drives THEN
        PERFORM refuse_volume('bad_mount', format(
            'a sandbox has at most %s volumes, with those of its snapshot', drives));
    ELSIF present.clashes THEN
        PERFORM refuse_volume('bad_mount', format(
            'the mount at %s repeats a volume, or is at, above or below another mount', wanted.path));
    END IF;
    PERFORM make_way(v.id, wanted.read_only, false);
    INSERT INTO volume_mounts (sandbox_id, drive, volume_id, path, read_only, size_mib)
    VALUES (s.id, present.count, v.id, wanted.path, wanted.read_only, v.size_mib);
END $$;

ALTER FUNCTION accept_create RENAME TO accept_sandbox;

-- `wanted` may also have "volumes": {"mounts": [{volume_id, path, read_only}], "drives", "most"}.
CREATE FUNCTION accept_create(org uuid, key text, request text, sandbox uuid, operation uuid,
                              default_quota jsonb, wanted jsonb, snapshot uuid, viewer uuid)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    asked jsonb := wanted->'volumes';
    answer acceptance;
    s sandboxes;
    mount volume_mounts;
BEGIN
    IF snapshot IS NULL AND asked->'mounts' IS NULL THEN
        RETURN accept_sandbox(org, key, request, sandbox, operation, default_quota, wanted, NULL, viewer);
    END IF;
    BEGIN
        answer := accept_sandbox(org, key, request, sandbox, operation, default_quota, wanted, snapshot,
                                 viewer);
        IF answer.outcome = 'accepted' THEN
            SELECT * INTO STRICT s FROM sandboxes WHERE id = sandbox;
            IF snapshot IS NOT NULL THEN
                PERFORM inherit_mounts(s, default_quota, (asked->'most')::integer);
            END IF;
            FOR mount IN SELECT * FROM jsonb_populate_recordset(NULL::volume_mounts, asked->'mounts') LOOP
                PERFORM add_mount(s, viewer, mount, (asked->'drives')::integer);
            END LOOP;
        END IF;
        RETURN answer;
    EXCEPTION WHEN SQLSTATE 'SV001' THEN
        RETURN (SQLERRM, NULL::uuid, NULL::uuid);
    END;
END $$;

-- The clones get their capture with the children.
CREATE FUNCTION fork_mounts(sandbox uuid, children jsonb, default_quota jsonb, most integer)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    s sandboxes;
    m volume_mounts;
    child uuid;
    volume uuid;
BEGIN
    SELECT * INTO STRICT s FROM sandboxes WHERE id = sandbox;
    FOR m IN SELECT * FROM volume_mounts WHERE sandbox_id = sandbox ORDER BY drive LOOP
        IF NOT m.read_only THEN
            PERFORM charge_for_volumes(s.org_id, s.project_id, default_quota, most,
                jsonb_array_length(children), jsonb_array_length(children)::bigint * m.size_mib);
        END IF;
        FOR child IN SELECT jsonb_array_elements_text(children) LOOP
            volume := m.volume_id;
            IF NOT m.read_only THEN
                INSERT INTO volumes (org_id, project_id, type, size_mib, is_ready, source_id, cloned_for)
                SELECT org_id, project_id, type, size_mib, false, id, child FROM volumes
                WHERE id = m.volume_id RETURNING id INTO volume;
            END IF;
            INSERT INTO volume_mounts (sandbox_id, drive, volume_id, path, read_only, size_mib)
            VALUES (child, m.drive, volume, m.path, m.read_only, m.size_mib);
        END LOOP;
    END LOOP;
END $$;

ALTER FUNCTION accept_action RENAME TO accept_verb;

-- A fork's `new_args` may also have "most_volumes".
CREATE FUNCTION accept_action(org uuid, key text, request text, sandbox uuid, operation uuid,
                              new_verb text, new_args jsonb, default_quota jsonb, backlog integer)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance;
BEGIN
    IF new_verb = 'delete' OR NOT EXISTS (SELECT FROM volume_mounts WHERE sandbox_id = sandbox) THEN
        RETURN accept_verb(org, key, request, sandbox, operation, new_verb, new_args - 'most_volumes',
                           default_quota, backlog);
    END IF;
    BEGIN
        answer := accept_verb(org, key, request, sandbox, operation, new_verb,
                              new_args - 'most_volumes', default_quota, backlog);
        IF answer.outcome <> 'accepted' THEN
            RETURN answer;
        ELSIF (SELECT helper_of FROM sandboxes WHERE id = sandbox) IS NOT NULL THEN
            RAISE 'not_found' USING ERRCODE = 'SV001';
        ELSIF new_verb = 'rollback' THEN
            PERFORM refuse_volume('has_volumes', 'a sandbox with volumes cannot be rolled back: '
                'create a new one from the snapshot, which gets clones of them');
        ELSIF new_verb IN ('snapshot', 'checkpoint') THEN
            -- It will have a copy of each volume, which is taken to be as large as the last.
            PERFORM charge_for_volumes(org, (SELECT project_id FROM sandboxes WHERE id = sandbox),
                default_quota, NULL, 0,
                (SELECT coalesce(sum((c.size_bytes + 1048575) / 1048576), 0)::bigint
                 FROM volume_mounts m JOIN volumes v ON v.id = m.volume_id
                     JOIN captures c ON c.id = v.capture_id WHERE m.sandbox_id = sandbox));
        ELSIF new_verb = 'fork' THEN
            PERFORM fork_mounts(sandbox, new_args->'children', default_quota,
                                (new_args->'most_volumes')::integer);
        END IF;
        RETURN answer;
    EXCEPTION WHEN SQLSTATE 'SV001' THEN
        RETURN (SQLERRM, NULL::uuid, NULL::uuid);
    END;
END $$;

CREATE FUNCTION record_volume_operation(v volumes, operation uuid, new_verb text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO operations (id, org_id, volume_id, volume_project_id, verb)
    VALUES (operation, v.org_id, v.id, v.project_id, new_verb);
    UPDATE operations SET state = 'succeeded', started_at = now(), completed_at = now(),
        result_state = CASE new_verb WHEN 'create' THEN 'available' ELSE 'deleted' END
    WHERE id = operation;
END $$;

-- In the `acceptance` of these three, `sandbox_id` is the volume.

-- `wanted` has columns of the new row, and may have "snapshot_id" or "source_id" in place of a size.
-- With "last_durable", a source gives the newest of its states that is durable.
CREATE FUNCTION accept_volume(org uuid, key text, request text, volume uuid, operation uuid,
                              default_quota jsonb, most integer, wanted jsonb, viewer uuid)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    v volumes := jsonb_populate_record(NULL::volumes, wanted);
    answer acceptance;
    source record;
BEGIN
    answer := claim_key(org, key, request, volume, operation);
    IF answer.outcome <> 'accepted' THEN
        RETURN answer;
    END IF;
    IF wanted ? 'snapshot_id' THEN
        SELECT project_id, size_mib, capture_id, volume_id AS id INTO source FROM volume_snapshots
        WHERE id = (wanted->>'snapshot_id')::uuid AND org_id = org AND sees_project(viewer, project_id)
        FOR SHARE;
        IF NOT FOUND THEN
            PERFORM refuse_volume('no_volume', 'no such snapshot of a volume');
        END IF;
    ELSIF v.source_id IS NOT NULL THEN
        PERFORM find_volume(org, viewer, v.source_id);
        SELECT * INTO STRICT source FROM volumes WHERE id = v.source_id FOR SHARE;
        IF wanted->'last_durable' = 'true' AND EXISTS (
            SELECT FROM captures WHERE id = source.capture_id AND durable_at IS NULL) THEN
            source.capture_id := source.fallback_capture_id;
            IF source.capture_id IS NULL THEN
                PERFORM refuse_volume('not_durable', 'no state of the volume is durable');
            END IF;
        END IF;
    ELSE
        SELECT org AS project_id, v.size_mib, NULL::uuid AS capture_id, NULL::uuid AS id INTO source;
    END IF;
    -- Unless it is asked for, a project's data does not land where all can see it.
    v.project_id := coalesce(v.project_id, source.project_id);
    IF EXISTS (SELECT FROM volumes WHERE project_id = v.project_id AND name = v.name) THEN
        PERFORM refuse_volume('name_taken', format('the project has a volume named %s', v.name));
    END IF;
    PERFORM charge_for_volumes(org, v.project_id, default_quota, most, 1, source.size_mib);
    INSERT INTO volumes (id, org_id, project_id, name, type, size_mib, capture_id, source_id)
    VALUES (volume, org, v.project_id, v.name, coalesce(v.type, 'block'), source.size_mib,
            source.capture_id, source.id) RETURNING * INTO v;
    PERFORM record_volume_operation(v, operation, 'create');
    RETURN answer;
EXCEPTION WHEN SQLSTATE 'SV001' THEN
    RETURN (SQLERRM, NULL::uuid, NULL::uuid);
END $$;

CREATE FUNCTION accept_volume_delete(org uuid, key text, request text, volume uuid, operation uuid,
                                     viewer uuid) RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance;
    v volumes;
BEGIN
    answer := claim_key(org, key, request, volume, operation);
    IF answer.outcome = 'accepted' THEN
        v := find_volume(org, viewer, volume);
        PERFORM make_way(volume, false, true);
        DELETE FROM volumes WHERE id = volume;
        PERFORM record_volume_operation(v, operation, 'delete');
    END IF;
    RETURN answer;
EXCEPTION WHEN SQLSTATE 'SV001' THEN
    RETURN (SQLERRM, NULL::uuid, NULL::uuid);
END $$;

CREATE FUNCTION accept_volume_snapshot(org uuid, key text, request text, volume uuid, snapshot uuid,
                                       default_quota jsonb, most integer, new_label text, viewer uuid)
RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    answer acceptance;
    v volumes;
BEGIN
    answer := claim_key(org, key, request, volume, snapshot);
    IF answer.outcome <> 'accepted' THEN
        RETURN answer;
    END IF;
    PERFORM find_volume(org, viewer, volume);
    SELECT * INTO STRICT v FROM volumes WHERE id = volume FOR SHARE;
    IF (SELECT count(*) FROM volume_snapshots WHERE org_id = org) >= most THEN
        PERFORM refuse_volume('volume_capacity', format(
            'the organization has its limit of %s snapshots of volumes', most));
    END IF;
    PERFORM charge_for_volumes(org, v.project_id, default_quota, NULL, 0, coalesce(
        (SELECT (size_bytes + 1048575) / 1048576 FROM captures WHERE id = v.capture_id), 0));
    INSERT INTO volume_snapshots (id, org_id, project_id, volume_id, label, size_mib, capture_id)
    VALUES (snapshot, org, v.project_id, volume, new_label, v.size_mib, v.capture_id);
    RETURN answer;
EXCEPTION WHEN SQLSTATE 'SV001' THEN
    RETURN (SQLERRM, NULL::uuid, NULL::uuid);
END $$;

-- Gives the volume's helper as `sandbox_id`, and its create as `result_id` if it is new. A helper
-- writes unless the volume has readers. `wanted` has its size and lifecycle.
CREATE FUNCTION summon_helper(org uuid, viewer uuid, volume uuid, writes boolean, wanted jsonb,
                              most integer) RETURNS acceptance LANGUAGE plpgsql AS $$
DECLARE
    v volumes;
    s sandboxes;
    only_reads boolean;
    spare uuid;
BEGIN
    PERFORM lock_org(org);
    v := find_volume(org, viewer, volume);
    FOR s IN SELECT * FROM sandboxes WHERE org_id = org AND helper_of = volume AND state <> 'deleted'
             ORDER BY id FOR NO KEY UPDATE LOOP
        CONTINUE WHEN is_leaving(s);
        IF s.state <> 'failed' AND EXISTS (SELECT FROM volume_mounts
                                           WHERE sandbox_id = s.id AND NOT (read_only AND writes)) THEN
            UPDATE sandboxes SET accessed_at = now() WHERE id = s.id;
            RETURN ('accepted'::text, s.id, NULL::uuid);
        END IF;
        PERFORM dismiss_helper(s.id);
    END LOOP;

    only_reads := NOT writes AND EXISTS (
        SELECT FROM volume_mounts m JOIN sandboxes o ON o.id = m.sandbox_id
        WHERE m.volume_id = volume AND m.read_only AND NOT is_leaving(o));
    PERFORM make_way(volume, only_reads, false);
    IF (SELECT count(*) FROM sandboxes h WHERE org_id = org AND helper_of IS NOT NULL
        AND state <> 'deleted' AND NOT is_leaving(h)) >= most THEN
        SELECT id INTO spare FROM sandboxes h
        WHERE org_id = org AND helper_of IS NOT NULL AND state NOT IN ('creating', 'deleted')
              AND NOT is_leaving(h) AND NOT is_held(id) AND accessed_at < now() - interval '500 ms'
        ORDER BY accessed_at LIMIT 1;
        IF NOT FOUND THEN
            PERFORM refuse_volume('helpers_busy', format(
                'the files of %s unmounted volumes are in use, which is the limit', most));
        END IF;
        PERFORM dismiss_helper(spare);
    END IF;

    s := jsonb_populate_record(NULL::sandboxes, wanted);
    INSERT INTO sandboxes (id, org_id, project_id, helper_of, template, template_digest, vcpus,
                           memory_mib, disk_mib, lifecycle)
    VALUES (uuid7(), org, v.project_id, volume, 'seed', resolve_template('seed'), s.vcpus,
            s.memory_mib, s.disk_mib, s.lifecycle) RETURNING * INTO s;
    INSERT INTO volume_mounts (sandbox_id, drive, volume_id, path, read_only, size_mib)
    VALUES (s.id, 0, volume, '/volume', only_reads, v.size_mib);
    RETURN ('accepted'::text, s.id, enqueue_operation(s.id, uuid7(), 'create', '{}', 'access'));
EXCEPTION WHEN SQLSTATE 'SV001' THEN
    RETURN (SQLERRM, NULL::uuid, NULL::uuid);
END $$;
