-- The broker's own tables.

-- The interception CAs (services/broker/authority.c). The last is in use. Values are in base64.
CREATE TABLE authorities (
    id uuid PRIMARY KEY,
    position bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    -- Self-signed, in DER.
    certificate text NOT NULL,
    -- The same name and key, signed by the CA before it.
    cross_certificate text,
    -- The private key, under the master key (services/broker/seal.h). Erased on retirement.
    sealed_key text,
    created_at timestamptz NOT NULL DEFAULT now(),
    retired_at timestamptz,
    CHECK ((sealed_key IS NULL) = (retired_at IS NOT NULL))
);

CREATE UNIQUE INDEX authorities_in_use ON authorities ((true)) WHERE retired_at IS NULL;

-- The batches whose events are still kept, so that one that is sent again is recorded once.
CREATE TABLE egress_batches (
    sandbox_id uuid NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    last_sequence bigint NOT NULL,
    id uuid NOT NULL,
    PRIMARY KEY (sandbox_id, last_sequence),
    UNIQUE (id, sandbox_id)
);

-- Appends one sandbox's part of a batch, an array of objects, and keeps its newest `keep` events.
-- Returns how many it added: none for a repeated batch, or a sandbox whose row has gone.
CREATE FUNCTION record_egress_events(sandbox uuid, batch uuid, events jsonb, keep integer)
RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    added integer := jsonb_array_length(events);
    newest bigint;
BEGIN
    -- Held until the commit, so a reader never sees a sequence number before a lower one.
    PERFORM pg_advisory_xact_lock(hashtext('egress events'), hashtext(sandbox::text));
    PERFORM FROM sandboxes WHERE id = sandbox FOR KEY SHARE;
    IF NOT FOUND OR EXISTS (SELECT FROM egress_batches WHERE id = batch AND sandbox_id = sandbox) THEN
        RETURN 0;
    END IF;

    SELECT coalesce(max(sequence), 0) INTO newest FROM egress_events WHERE sandbox_id = sandbox;
    INSERT INTO egress_events (sandbox_id, sequence, at, protocol, host, port, allowed, rule, reason,
                               message, method, path, count)
    SELECT sandbox, newest + n, e.at, e.protocol, e.host, e.port, e.allowed, e.rule, e.reason,
           e.message, e.method, e.path, e.count
    FROM jsonb_array_elements(events) WITH ORDINALITY AS item (value, n),
         jsonb_populate_record(NULL::egress_events, value) AS e;
    newest := newest + added;
    INSERT INTO egress_batches VALUES (sandbox, newest, batch);

    DELETE FROM egress_events WHERE sandbox_id = sandbox AND sequence <= newest - keep;
    DELETE FROM egress_batches WHERE sandbox_id = sandbox AND last_sequence <= newest - keep;
    RETURN added;
END $$;
