-- Tenants, credentials, nodes, templates, sandboxes and operations.
-- Ids are bare UUIDs here; the API adds their prefixes. Secrets are stored only as hashes.

CREATE TABLE orgs (
    id uuid PRIMARY KEY,
    name text NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE users (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL REFERENCES orgs,
    email text NOT NULL UNIQUE,
    role text NOT NULL CHECK (role IN ('organization_admin', 'member')),
    -- Names its algorithm and parameters.
    password_hash text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE login_tokens (
    token_hash text PRIMARY KEY,
    user_id uuid NOT NULL REFERENCES users ON DELETE CASCADE,
    expires_at timestamptz NOT NULL
);

CREATE TABLE api_keys (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL REFERENCES orgs,
    user_id uuid REFERENCES users ON DELETE CASCADE,
    name text NOT NULL,
    allowed_surfaces jsonb NOT NULL,
    secret_hash text NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT now()
);

-- Written by the scheduler, from what each node reports.
CREATE TABLE nodes (
    id uuid PRIMARY KEY,
    name text NOT NULL,
    -- Of its vm-manager.
    address text NOT NULL,
    runtime text NOT NULL,
    state text NOT NULL CHECK (state IN ('starting', 'ready', 'unreachable')),
    problem text,
    memory_limit_mib bigint NOT NULL,
    memory_committed_mib bigint NOT NULL,
    sandbox_count integer NOT NULL,
    warm_count integer NOT NULL,
    last_heartbeat timestamptz NOT NULL
);

CREATE TABLE template_releases (
    name text NOT NULL,
    digest text NOT NULL,
    size_bytes bigint NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (name, digest)
);

CREATE TABLE template_tags (
    name text NOT NULL,
    tag text NOT NULL,
    digest text NOT NULL,
    PRIMARY KEY (name, tag),
    FOREIGN KEY (name, digest) REFERENCES template_releases
);

-- The digest that name, name:tag or name@sha256:prefix stands for; NULL unless there is just one.
-- `base` means `seed` until a template of that name exists.
CREATE FUNCTION resolve_template(reference text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    wanted text := split_part(split_part(reference, '@', 1), ':', 1);
    prefix text := split_part(reference, '@sha256:', 2);
BEGIN
    IF wanted = 'base' AND NOT EXISTS (SELECT FROM template_releases WHERE name = wanted) THEN
        wanted := 'seed';
    END IF;
    IF prefix <> '' THEN
        RETURN (SELECT min(digest) FROM template_releases
                WHERE name = wanted AND starts_with(digest, prefix) HAVING count(*) = 1);
    END IF;
    RETURN (SELECT digest FROM template_tags WHERE name = wanted
            AND tag = coalesce(nullif(split_part(reference, ':', 2), ''), 'latest'));
END $$;

-- The api inserts a sandbox; only the scheduler changes it.
CREATE TABLE sandboxes (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL REFERENCES orgs,
    name text,
    state text NOT NULL DEFAULT 'creating',
    -- Why it is 'failed'.
    failure text,
    -- As the user wrote it: name, name:tag or name@sha256:prefix.
    template text NOT NULL,
    template_digest text,
    -- The effective size, and what the user asked for.
    vcpus integer NOT NULL,
    memory_mib integer NOT NULL,
    disk_mib integer NOT NULL,
    requested_resources jsonb NOT NULL DEFAULT '{}',
    env jsonb NOT NULL DEFAULT '{}',
    metadata jsonb NOT NULL DEFAULT '{}',
    node_id uuid,
    runtime text,
    -- Rises whenever an operation is claimed. Nodes refuse a lower one than they have seen.
    generation bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX sandboxes_by_org ON sandboxes (org_id, id) WHERE state <> 'deleted';
CREATE INDEX sandboxes_by_node ON sandboxes (node_id) WHERE state <> 'deleted';
CREATE INDEX sandboxes_deleted ON sandboxes (updated_at) WHERE state = 'deleted';

-- The api inserts an operation; only the scheduler changes it. Those of one sandbox run in order
-- of `position`. To keep that the order of their commits, lock the sandbox's row before inserting.
CREATE TABLE operations (
    id uuid PRIMARY KEY,
    position bigint GENERATED ALWAYS AS IDENTITY,
    org_id uuid NOT NULL,
    sandbox_id uuid NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    -- 'create' or 'delete'.
    verb text NOT NULL,
    state text NOT NULL DEFAULT 'queued'
        CHECK (state IN ('queued', 'running', 'succeeded', 'failed', 'canceled', 'expired')),
    progress text NOT NULL DEFAULT '',
    attempts integer NOT NULL DEFAULT 0,
    -- Nobody may claim it before this: the end of a lease, or of the pause before a retry.
    held_until timestamptz,
    -- The sandbox's state when the operation ended.
    result_state text,
    -- A name from libshared/base/error.h.
    error_code text,
    error_reason text,
    error_message text,
    created_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz,
    completed_at timestamptz,
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX operations_by_sandbox ON operations (sandbox_id, position);
CREATE INDEX operations_open ON operations (position) WHERE completed_at IS NULL;
CREATE INDEX operations_completed ON operations (completed_at) WHERE completed_at IS NOT NULL;

CREATE TABLE operation_events (
    operation_id uuid NOT NULL REFERENCES operations ON DELETE CASCADE,
    sequence integer NOT NULL,
    -- created, claimed, requeued, completed, failed, canceled or expired.
    type text NOT NULL,
    -- The operation's state afterwards.
    state text NOT NULL,
    message text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (operation_id, sequence)
);

-- Events are written with the change that they tell of, so the two cannot disagree.
CREATE FUNCTION record_operation_event() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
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

CREATE TRIGGER operation_event AFTER INSERT OR UPDATE OF state ON operations
    FOR EACH ROW EXECUTE FUNCTION record_operation_event();

-- An instant as the API shows it.
CREATE FUNCTION rfc3339(instant timestamptz) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT to_char(instant AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')
$$;
