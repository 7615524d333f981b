-- What the api needs to know of a policy's credential rules (libshared/policy/credential.h).

-- What a sandbox's commands start with: its own variables, and a placeholder for each that a
-- credential rule names. The gateway replaces the header that a tool makes of one.
CREATE FUNCTION command_env(s sandboxes) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    policy jsonb := s.network_policy;
BEGIN
    IF policy IS NULL THEN
        SELECT network_policy INTO policy FROM template_defaults
        WHERE org_id = s.org_id AND name = template_name(s.template);
    END IF;
    IF policy->'network_credential_rules' IS NULL THEN
        RETURN s.env;
    END IF;
    RETURN (SELECT coalesce(jsonb_object_agg(variable #>> '{}', 'spaceport-placeholder'::text), '{}')
            FROM jsonb_path_query(policy,
                '$.network_credential_rules[*].credential_header_bindings[*].placeholder_env') variable)
           || s.env;
END $$;
