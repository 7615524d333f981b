-- What sandboxes may reach, and what they have tried to. Policies and rules are stored in their
-- canonical form (libshared/policy/policy.h).

-- Rules that no policy in the organization can override.
ALTER TABLE orgs ADD egress_deny jsonb NOT NULL DEFAULT '[]';

-- What an organization's sandboxes of a template have unless they ask otherwise.
CREATE TABLE template_defaults (
    org_id uuid NOT NULL REFERENCES orgs,
    name text NOT NULL,
    network_policy jsonb,
    -- As the user wrote it. A sandbox takes a copy.
    auto_lifecycle jsonb,
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (org_id, name)
);

ALTER TABLE sandboxes
    -- NULL follows the template's default.
    ADD network_policy jsonb,
    -- Names, fixed for life.
    ADD egress_profiles jsonb NOT NULL DEFAULT '[]';

-- What policy_compile() takes. Whoever changes a part of it queues an 'update' for each sandbox that
-- may have a VM.
CREATE FUNCTION network_of(s sandboxes) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN jsonb_build_object(
        'policy', coalesce(s.network_policy, (SELECT network_policy FROM template_defaults
            WHERE org_id = s.org_id AND name = substring(s.template FROM '^[^:@]*'))),
        'profiles', s.egress_profiles,
        'tenant_deny', (SELECT egress_deny FROM orgs WHERE id = s.org_id));
END $$;

-- Written, and trimmed, by the broker. The columns are those of Event in protos/broker.proto.
CREATE TABLE egress_events (
    sandbox_id uuid NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    -- From 1, in the order of the commits.
    sequence bigint NOT NULL,
    at timestamptz NOT NULL,
    protocol text NOT NULL,
    host text NOT NULL,
    port integer NOT NULL,
    allowed boolean NOT NULL,
    rule text NOT NULL,
    reason text NOT NULL,
    message text NOT NULL,
    method text NOT NULL,
    path text NOT NULL,
    count integer NOT NULL,
    PRIMARY KEY (sandbox_id, sequence)
);
