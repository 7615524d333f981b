-- Changes to what many sandboxes may reach.

-- Queues an update for each of the organization's sandboxes that may have a VM; with a template's
-- name, for those that follow its default. Take the organization's lock before the change, so that
-- no sandbox is made in between.
CREATE FUNCTION spread_network(org uuid, template_wanted text)
RETURNS TABLE (sandbox_id uuid, operation_id uuid) LANGUAGE plpgsql AS $$
DECLARE
    s sandboxes;
BEGIN
    FOR s IN SELECT * FROM sandboxes WHERE org_id = org AND state <> 'deleted'
             ORDER BY id FOR NO KEY UPDATE LOOP
        CONTINUE WHEN template_wanted <> template_name(s.template);
        -- An operation that is open may yet give it a VM, or take its own policy away.
        CONTINUE WHEN NOT has_open_operation(s.id) AND (s.state NOT IN ('running', 'paused')
            OR template_wanted IS NOT NULL AND s.network_policy IS NOT NULL);
        CONTINUE WHEN s.state = 'deleting';
        sandbox_id := s.id;
        operation_id := enqueue_operation(s.id, uuid7(), 'update', '{}', 'user');
        RETURN NEXT;
    END LOOP;
END $$;

CREATE FUNCTION set_egress_deny(org uuid, rules jsonb)
RETURNS TABLE (sandbox_id uuid, operation_id uuid) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1, hashtext(org::text));
    UPDATE orgs SET egress_deny = rules WHERE id = org;
    RETURN QUERY SELECT * FROM spread_network(org, NULL);
END $$;

-- `changes` has the columns to set, and null clears one.
CREATE FUNCTION set_template_defaults(org uuid, template text, changes jsonb)
RETURNS TABLE (sandbox_id uuid, operation_id uuid) LANGUAGE plpgsql AS $$
DECLARE
    d template_defaults;
BEGIN
    PERFORM pg_advisory_xact_lock(1, hashtext(org::text));
    INSERT INTO template_defaults (org_id, name) VALUES (org, template) ON CONFLICT DO NOTHING;
    SELECT * INTO STRICT d FROM template_defaults WHERE org_id = org AND name = template;
    d := jsonb_populate_record(d, changes);
    UPDATE template_defaults SET network_policy = d.network_policy, auto_lifecycle = d.auto_lifecycle,
                                 lifecycle = d.lifecycle, updated_at = now()
    WHERE org_id = org AND name = template;
    IF changes ? 'network_policy' THEN
        RETURN QUERY SELECT * FROM spread_network(org, template);
    END IF;
END $$;
