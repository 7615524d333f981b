-- Blobs: uploaded bytes, such as an image or a build's context, which an organization names by their
-- SHA-256. They are in the object store under their id, and are a cache: one that nothing has used
-- for a while is dropped.

CREATE TABLE blobs (
    id uuid PRIMARY KEY,
    -- NULL once it is discarded. The scheduler deletes its bytes, and then the row.
    org_id uuid REFERENCES orgs ON DELETE SET NULL,
    -- NULL while it is being uploaded.
    sha256 text CHECK (sha256 ~ '^[0-9a-f]{64}$'),
    size_bytes bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now(),
    used_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (org_id, sha256)
);

-- Finds a blob, and starts its time anew. Gives no row if the organization has none like it.
CREATE FUNCTION use_blob(org uuid, digest text) RETURNS SETOF blobs LANGUAGE sql AS $$
    UPDATE blobs SET used_at = now() WHERE org_id = org AND sha256 = digest RETURNING *
$$;

-- Starts an upload, or lets it grow to `new_size`. To stay within the organization's limits it
-- discards blobs that have not been used for an hour, the stalest first. Gives 'ok', 'full' if that
-- would not be enough, or 'gone' if the upload itself has been discarded.
CREATE FUNCTION grow_blob(org uuid, blob uuid, new_size bigint, max_bytes bigint, max_count integer)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    excess_bytes bigint;
    excess_count bigint;
    stale blobs;
    chosen uuid[] := '{}';
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('blobs'), hashtext(org::text));
    SELECT coalesce(sum(size_bytes), 0) + new_size - max_bytes, count(*) + 1 - max_count
    INTO excess_bytes, excess_count FROM blobs WHERE org_id = org AND id <> blob;
    IF excess_bytes > 0 OR excess_count > 0 THEN
        FOR stale IN SELECT * FROM blobs
                     WHERE org_id = org AND id <> blob AND used_at < now() - interval '1 hour'
                     ORDER BY used_at FOR UPDATE LOOP
            chosen := chosen || stale.id;
            excess_bytes := excess_bytes - stale.size_bytes;
            excess_count := excess_count - 1;
            EXIT WHEN excess_bytes <= 0 AND excess_count <= 0;
        END LOOP;
        IF excess_bytes > 0 OR excess_count > 0 THEN
            RETURN 'full';
        END IF;
        UPDATE blobs SET org_id = NULL WHERE id = ANY (chosen);
    END IF;
    INSERT INTO blobs AS b (id, org_id, size_bytes) VALUES (blob, org, new_size)
    ON CONFLICT (id) DO UPDATE SET size_bytes = new_size, used_at = now() WHERE b.org_id = org;
    RETURN CASE WHEN FOUND THEN 'ok' ELSE 'gone' END;
END $$;

-- Gives an upload its name. If a blob has that name already, that one stays and is given instead.
CREATE FUNCTION finish_blob(org uuid, blob uuid, digest text, size bigint) RETURNS SETOF blobs
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('blobs'), hashtext(org::text));
    RETURN QUERY SELECT * FROM use_blob(org, digest);
    IF FOUND THEN
        UPDATE blobs SET org_id = NULL WHERE id = blob AND sha256 IS NULL;
    ELSE
        RETURN QUERY UPDATE blobs SET sha256 = digest, size_bytes = size, used_at = now()
                     WHERE id = blob AND org_id = org RETURNING *;
    END IF;
END $$;
