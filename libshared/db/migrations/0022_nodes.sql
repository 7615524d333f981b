-- Several nodes: their registration and leases, drains, and recovery when one is lost.

-- A row is never deleted: it is what tells a node that comes back to end its VMs.
ALTER TABLE nodes DROP CONSTRAINT nodes_state_check,
    -- An 'unreachable' node keeps its sandboxes. A 'lost' one has had them taken away.
    ADD CHECK (state IN ('starting', 'ready', 'unreachable', 'lost')),
    -- These two are NULL for the one node that a scheduler follows, which has no lease.
    ADD store_address text,
    -- The longest that the node may run guests for, from `last_heartbeat`.
    ADD lease_ms integer,
    -- Rises each time that it is lost.
    ADD epoch bigint NOT NULL DEFAULT 0,
    -- Changes when its vm-manager is started.
    ADD boot_id text,
    ADD cpu_model text,
    ADD cpu_count integer,
    ADD vmm_version text,
    -- [{digest, vcpus, memory_mib, disk_mib, ready, warming, problem}]
    ADD pools jsonb NOT NULL DEFAULT '[]',
    -- Of its store, and NULL until that has been asked: the digests of its own images, those of all
    -- that it has an image or a base snapshot of, and its rows of base_snapshots.
    ADD images jsonb,
    ADD templates jsonb,
    ADD bases jsonb,
    -- When it is next compared with the database.
    ADD sync_due_at timestamptz NOT NULL DEFAULT now(),
    ADD scheduling_status text NOT NULL DEFAULT 'active'
        CHECK (scheduling_status IN ('active', 'cordoned', 'draining', 'terminated')),
    -- While it is 'draining': how, since when, and whether the node itself asked.
    ADD drain_mode text CHECK (drain_mode IN ('gentle', 'forced')),
    ADD drain_started_at timestamptz,
    ADD drains_itself boolean NOT NULL DEFAULT false,
    -- Whether a sandbox may be placed on it.
    ADD takes_work boolean NOT NULL
        GENERATED ALWAYS AS (state IN ('starting', 'ready') AND scheduling_status = 'active') STORED;

-- What a 'full' capture needs of a node that is to restore it, as far as is known.
ALTER TABLE captures ADD runtime text, ADD cpu_model text, ADD vmm_version text;

CREATE FUNCTION describe_capture() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    SELECT runtime, cpu_model, vmm_version INTO NEW.runtime, NEW.cpu_model, NEW.vmm_version
    FROM nodes WHERE id = NEW.node_id;
    RETURN NEW;
END $$;

CREATE TRIGGER capture_described BEFORE INSERT ON captures FOR EACH ROW
    WHEN (NEW.type = 'full') EXECUTE FUNCTION describe_capture();

-- `r` has what a node reports, and where it is.
CREATE FUNCTION record_node(r nodes) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO nodes AS n (id, name, address, store_address, lease_ms, epoch, boot_id, runtime, state,
                            problem, cpu_model, cpu_count, vmm_version, memory_limit_mib,
                            memory_committed_mib, sandbox_count, warm_count, pools, last_heartbeat)
    VALUES (r.id, r.name, r.address, r.store_address, r.lease_ms, coalesce(r.epoch, 0), r.boot_id,
            r.runtime, r.state, r.problem, r.cpu_model, r.cpu_count, r.vmm_version, r.memory_limit_mib,
            r.memory_committed_mib, r.sandbox_count, r.warm_count, r.pools, clock_timestamp())
    ON CONFLICT (id) DO UPDATE SET name = r.name, address = r.address, store_address = r.store_address,
        lease_ms = r.lease_ms, epoch = greatest(n.epoch, r.epoch), boot_id = r.boot_id,
        runtime = r.runtime, state = r.state, problem = r.problem, cpu_model = r.cpu_model,
        cpu_count = r.cpu_count, vmm_version = r.vmm_version, memory_limit_mib = r.memory_limit_mib,
        memory_committed_mib = r.memory_committed_mib, sandbox_count = r.sandbox_count,
        warm_count = r.warm_count, pools = r.pools, last_heartbeat = clock_timestamp();
END $$;

-- The node that a scheduler follows has replaced any other at its address.
CREATE FUNCTION record_followed_node(report jsonb, followed text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r nodes := jsonb_populate_record(NULL::nodes, report);
BEGIN
    r.address := followed;
    PERFORM record_node(r);
    UPDATE nodes SET state = 'unreachable' WHERE id <> r.id AND state IN ('starting', 'ready');
END $$;
