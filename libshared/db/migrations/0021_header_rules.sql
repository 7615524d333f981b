-- Secrets as E2B's clients have them, and the secrets that hold header rules' own values.

ALTER TABLE credentials
    ADD metadata jsonb NOT NULL DEFAULT '{}',
    -- If it is set, rules reach the secret by this or by its id, and never by its name.
    ADD placeholder text UNIQUE;

-- '*' is any host.
CREATE OR REPLACE FUNCTION host_is_among(host text, hosts text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT hosts IS NULL OR EXISTS (
        SELECT FROM unnest(hosts) h
        WHERE h IN (host, '*')
           OR (starts_with(h, '*.') AND right(host, length(h) - 1) = substr(h, 2)))
$$;

CREATE OR REPLACE FUNCTION find_secrets(request jsonb)
RETURNS TABLE (secret credentials, refusal text, limited uuid[]) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT j.secret, CASE WHEN item ? 'name' AND (j.secret).placeholder IS NOT NULL
                          THEN 'secret_not_found' ELSE j.refusal END, j.limited
    FROM jsonb_array_elements(request->'secrets') WITH ORDINALITY AS w (item, n)
        LEFT JOIN sandboxes s ON s.id = (request->>'sandbox')::uuid AND s.state <> 'deleted',
        judge_credential(s.org_id, s.project_id, s.user_id, s.id, (item->>'id')::uuid,
                         item->>'name', request->>'host') j
    ORDER BY n;
END $$;

-- A rule's secret has a name from 'header:' on. It is made before its sandbox, in the scope of the
-- organization, and moves to the project of the first sandbox whose policy names it. Forks share it,
-- and it goes with the last policy that names it. No route shows or changes it.
CREATE FUNCTION is_rule_secret(name text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(starts_with(name, 'header:'), false)
$$;

CREATE OR REPLACE FUNCTION sees_credential(c credentials, viewer uuid, usr uuid, is_admin boolean)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT NOT is_rule_secret(c.name) AND
           CASE c.scope WHEN 'organization' THEN true
                        WHEN 'user' THEN is_admin OR coalesce(c.user_id = usr, false)
                        ELSE sees_project(viewer, c.project_id) END
$$;

CREATE TABLE rule_secret_holders (
    sandbox_id uuid REFERENCES sandboxes ON DELETE CASCADE,
    credential_id uuid REFERENCES credentials ON DELETE CASCADE,
    PRIMARY KEY (sandbox_id, credential_id)
);
CREATE INDEX rule_secret_holders_by_secret ON rule_secret_holders (credential_id);
CREATE INDEX unclaimed_rule_secrets ON credentials (created_at)
    WHERE scope = 'organization' AND is_rule_secret(name);

-- Removes those of the secrets that no sandbox holds. The lock makes the second of two sandboxes that
-- let go at once see that the first has.
CREATE FUNCTION drop_rule_secrets(ids uuid[], sandbox uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM credentials WHERE id = ANY (ids) ORDER BY id FOR UPDATE;
    WITH gone AS (
        DELETE FROM credentials c WHERE id = ANY (ids) AND is_rule_secret(name)
          AND NOT EXISTS (SELECT FROM rule_secret_holders WHERE credential_id = c.id) RETURNING *)
    INSERT INTO audit_events (org_id, action, reason, project_id, sandbox_id, target_id)
    SELECT org_id, 'credential.revoke', 'rule_removed', project_id, sandbox, id FROM gone;
END $$;

CREATE FUNCTION hold_rule_secrets() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    named uuid[];
    released uuid[];
BEGIN
    SELECT coalesce(array_agg(id), '{}') INTO named FROM credentials
    WHERE org_id = NEW.org_id AND revoked_at IS NULL AND is_rule_secret(name) AND NEW.state <> 'deleted'
      AND coalesce(project_id, NEW.project_id) = NEW.project_id
      AND name IN (SELECT jsonb_path_query(NEW.network_policy,
          '$.network_credential_rules[*].credential_header_bindings[*].secret_name') #>> '{}');
    -- All at once and in order, so that two sandboxes never wait for each other.
    PERFORM FROM credentials WHERE id = ANY (named || ARRAY(
        SELECT credential_id FROM rule_secret_holders WHERE sandbox_id = NEW.id)) ORDER BY id FOR UPDATE;

    UPDATE credentials SET scope = 'project', project_id = NEW.project_id
    WHERE id = ANY (named) AND scope = 'organization';
    INSERT INTO rule_secret_holders SELECT NEW.id, id FROM credentials WHERE id = ANY (named)
    ON CONFLICT DO NOTHING;
    WITH gone AS (DELETE FROM rule_secret_holders
                  WHERE sandbox_id = NEW.id AND credential_id <> ALL (named) RETURNING credential_id)
    SELECT array_agg(credential_id) INTO released FROM gone;
    PERFORM drop_rule_secrets(released, NEW.id);
    RETURN NULL;
END $$;

CREATE TRIGGER rule_secrets_of_new_sandbox AFTER INSERT ON sandboxes
    FOR EACH ROW WHEN (NEW.network_policy ? 'network_credential_rules')
    EXECUTE FUNCTION hold_rule_secrets();
CREATE TRIGGER rule_secrets_follow_policy AFTER UPDATE OF network_policy, state ON sandboxes
    FOR EACH ROW WHEN (
        (OLD.network_policy ? 'network_credential_rules' OR NEW.network_policy ? 'network_credential_rules')
        AND (NEW.state = 'deleted' OR NEW.network_policy IS DISTINCT FROM OLD.network_policy))
    EXECUTE FUNCTION hold_rule_secrets();

-- What is left of a request that was cut short, or of an update that never ran.
CREATE FUNCTION sweep_rule_secrets() RETURNS void LANGUAGE sql AS $$
    SELECT drop_rule_secrets(ARRAY(
        SELECT id FROM credentials WHERE scope = 'organization' AND is_rule_secret(name)
          AND created_at < now() - interval '1 day'), NULL)
$$;
