-- Processes, connections, consumers and subscriptions, as they come and go. What ends something gives
-- the queues whose other consumers should look again.

CREATE FUNCTION jms.register(_lease bigint, _keeps_lock boolean) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    _process integer;
BEGIN
    INSERT INTO jms.processes (started, keeps_lock) VALUES (jms.clock(), _keeps_lock) RETURNING id INTO _process;
    INSERT INTO jms.leases VALUES (_process, jms.clock() + _lease);
    IF _keeps_lock THEN
        PERFORM pg_advisory_lock(jms.lock_of(2), _process);
    END IF;
    PERFORM pg_notify(translate('jms.', '".', ''), _process::text), jms.commit_durably();
    RETURN _process;
END $$;

-- Gives no row to a process that has been evicted.
CREATE FUNCTION jms.renew(_process integer, _lease bigint)
RETURNS TABLE (now bigint, is_alone boolean, version bigint, evicted bigint[]) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('synchronous_commit', 'off', true);
    RETURN QUERY UPDATE jms.leases SET until = jms.clock() + _lease WHERE process = _process
    RETURNING jms.clock(), NOT EXISTS (SELECT FROM jms.processes WHERE id <> _process),
        (SELECT settings_version FROM jms.store),
        ARRAY(SELECT id FROM jms.connections WHERE process = _process AND is_evicted);
END $$;

-- Gives nothing if the client id is in use.
CREATE FUNCTION jms.connect(_process integer, _client_key uuid, _label text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _connection bigint;
BEGIN
    PERFORM jms.enter(_process);
    INSERT INTO jms.connections (process, client_key, label) VALUES (_process, _client_key, _label)
    ON CONFLICT DO NOTHING RETURNING id INTO _connection;
    RETURN _connection;
END $$;

-- Starts a consumer of a subscription. `_known` is the one of that name as the caller saw it, which
-- is joined unless `_fate` says what replacing it does to its backlog.
CREATE FUNCTION jms.subscribe(
    _process integer, _connection bigint, _wanted jsonb, _known uuid, _was_open boolean, _fate text
) RETURNS TABLE (consumer bigint, its_queue uuid) LANGUAGE plpgsql AS $$
DECLARE
    _new jms.subscriptions := jsonb_populate_record(NULL::jms.subscriptions, _wanted);
BEGIN
    PERFORM jms.enter(_process);
    PERFORM pg_advisory_xact_lock(jms.lock_of(0), 0);
    its_queue := (SELECT queue FROM jms.subscriptions WHERE name_key = _new.name_key AND fate IS NULL);
    IF its_queue IS DISTINCT FROM _known
        OR (NOT _was_open AND EXISTS (SELECT FROM jms.consumers WHERE queue = _known AND is_open))
    THEN
        PERFORM jms.outdated();
    END IF;
    IF _known IS NULL OR _fate IS NOT NULL THEN
        UPDATE jms.subscriptions SET fate = _fate WHERE queue = _known;
        -- No publisher is under way, so each message is either in the past or is routed here.
        _new.replay_to := CASE WHEN _new.replay_from IS NOT NULL THEN jms.last_id() END;
        _new.queue := gen_random_uuid();
        _new.number := nextval('jms.numbers');
        INSERT INTO jms.subscriptions SELECT _new.*;
        its_queue := _new.queue;
    END IF;
    INSERT INTO jms.consumers (connection, queue, destination) VALUES (_connection, its_queue, _new.destination)
    RETURNING id INTO consumer;
    RETURN NEXT;
END $$;

-- Gives 'absent', 'in use' or nothing.
CREATE FUNCTION jms.unsubscribe(_process integer, _name_key uuid) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _queue uuid;
BEGIN
    PERFORM jms.enter(_process);
    PERFORM pg_advisory_xact_lock(jms.lock_of(0), 0);
    _queue := (SELECT queue FROM jms.subscriptions WHERE name_key = _name_key AND fate IS NULL);
    IF _queue IS NULL THEN
        RETURN 'absent';
    ELSIF EXISTS (SELECT FROM jms.consumers WHERE queue = _queue) THEN
        RETURN 'in use';
    END IF;
    UPDATE jms.subscriptions SET fate = 'dropped' WHERE queue = _queue;
    RETURN NULL;
END $$;

-- Ends a subscription that has fallen too far behind.
CREATE FUNCTION jms.overflow(_queue uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(jms.lock_of(0), 0);
    UPDATE jms.subscriptions SET fate = 'overflowed' WHERE queue = _queue AND fate IS NULL;
    DELETE FROM jms.entries WHERE queue = _queue AND state <> 3;
END $$;

-- Closes consumers, and forgets those that hold nothing. What those that `_have_died` hold is
-- returned. A message's first death spends no attempt, since it may be innocent.
CREATE FUNCTION jms.detach(_consumers bigint[], _are_done boolean, _have_died boolean) RETURNS SETOF uuid
LANGUAGE plpgsql AS $$
DECLARE
    _one record;
BEGIN
    IF EXISTS (SELECT FROM jms.consumers WHERE id = ANY (_consumers) AND destination NOT LIKE 'queue:%') THEN
        PERFORM pg_advisory_xact_lock(jms.lock_of(0), 0);
    END IF;
    FOR _one IN
        SELECT queue, destination, array_agg(id) AS ids FROM jms.consumers WHERE id = ANY (_consumers)
        GROUP BY queue, destination
    LOOP
        IF _have_died THEN
            UPDATE jms.entries SET state = 0, holder = 0, failures = failures + has_killed::integer, has_killed = true
            WHERE queue = _one.queue AND state = 3 AND holder = ANY (_one.ids);
        END IF;
        IF _are_done THEN
            DELETE FROM jms.consumers WHERE id = ANY (_one.ids);
        ELSE
            UPDATE jms.consumers SET is_open = false WHERE id = ANY (_one.ids);
        END IF;
        UPDATE jms.subscriptions SET fate = 'dropped' WHERE queue = _one.queue AND NOT is_durable AND fate IS NULL
            AND NOT EXISTS (SELECT FROM jms.consumers WHERE queue = _one.queue AND is_open);
        IF _one.destination LIKE 'temp-queue:%' AND NOT EXISTS (SELECT FROM jms.temporaries WHERE key = _one.queue) THEN
            DELETE FROM jms.entries WHERE queue = _one.queue AND state <> 3;
        END IF;
        RETURN NEXT _one.queue;
    END LOOP;
END $$;

CREATE FUNCTION jms.delete_temporaries(_keys uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF cardinality(_keys) > 0 THEN
        PERFORM pg_advisory_xact_lock(jms.lock_of(0), 0);
        DELETE FROM jms.temporaries WHERE key = ANY (_keys);
        DELETE FROM jms.entries WHERE queue = ANY (_keys) AND state <> 3;
    END IF;
END $$;

CREATE FUNCTION jms.disconnect(_connection bigint) RETURNS SETOF uuid LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT jms.detach(ARRAY(SELECT id FROM jms.consumers WHERE connection = _connection), true, true);
    PERFORM jms.delete_temporaries(ARRAY(SELECT key FROM jms.temporaries WHERE connection = _connection));
    DELETE FROM jms.connections WHERE id = _connection;
END $$;

-- Ends a dead process's statements that wait for it to read their rows. They would keep their locks for as
-- long as its sockets stay open.
CREATE FUNCTION jms.cut_off(_process integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_terminate_backend(pid) FROM (
        SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE locktype = 'advisory' AND classid = jms.lock_of(1) AND objid = _process AND objsubid = 2
            AND mode = 'ShareLock' AND datname = current_database() AND wait_event = 'ClientWrite'
        OFFSET 0) AS stuck;
EXCEPTION WHEN insufficient_privilege THEN
    NULL;
END $$;

-- Evicts the processes that have died, and `_given_up`. One that is still in a statement, or whose
-- rows are locked, is left for the next call.
CREATE FUNCTION jms.reap(_given_up integer) RETURNS SETOF uuid LANGUAGE plpgsql SET lock_timeout = '500ms' AS $$
DECLARE
    _process integer;
    _queues uuid[];
BEGIN
    FOR _process IN
        SELECT id FROM jms.processes JOIN jms.leases ON process = id
        WHERE id = _given_up OR until < jms.clock()
            OR CASE WHEN keeps_lock THEN pg_try_advisory_xact_lock_shared(jms.lock_of(2), id) END
        ORDER BY id
    LOOP
        BEGIN
            PERFORM pg_advisory_xact_lock(jms.lock_of(1), _process), jms.commit_durably();
            _queues := ARRAY(SELECT jms.disconnect(id) FROM jms.connections WHERE process = _process);
            DELETE FROM jms.processes WHERE id = _process;
            RETURN QUERY SELECT unnest(_queues);
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM jms.cut_off(_process);
        END;
    END LOOP;
END $$;
