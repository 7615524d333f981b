-- A sandbox that is on its way to another node may yet turn back, so a drain waits for its arrival.
CREATE OR REPLACE FUNCTION left_on(n nodes)
RETURNS TABLE (id uuid, state text, is_helper boolean, is_build boolean, is_busy boolean,
               is_moving boolean, problem text, failed_verb text, failed_at timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT s.id, s.state, s.helper_of IS NOT NULL,
           EXISTS (SELECT FROM build_sandboxes WHERE sandbox_id = s.id), pending.some_open, pending.ours,
           last.error_message, last.verb, last.completed_at
    FROM (SELECT * FROM sandboxes WHERE node_id = n.id AND state <> 'deleted'
          UNION ALL
          SELECT * FROM sandboxes WHERE node_id IS DISTINCT FROM n.id AND id = ANY (ARRAY(
              SELECT sandbox_id FROM operations
              WHERE completed_at IS NULL AND verb = 'migrate' AND args->>'from' = n.id::text))) s,
        LATERAL (SELECT count(*) > 0 AS some_open, count(*) FILTER (WHERE origin = 'drain') > 0 AS ours
                 FROM operations WHERE sandbox_id = s.id AND completed_at IS NULL) pending
        LEFT JOIN LATERAL (SELECT * FROM operations
                           WHERE sandbox_id = s.id AND origin = 'drain' AND state IN ('failed', 'expired')
                                 AND completed_at >= n.drain_started_at
                           ORDER BY position DESC LIMIT 1) last ON true
    WHERE s.state NOT IN ('suspended', 'stopped', 'failed', 'deleted')
          OR s.state <> 'deleted' AND s.parked_from IS NOT NULL AND pending.ours
$$;
