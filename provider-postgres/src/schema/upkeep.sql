-- What any process does for all of them, and what operators ask for.

-- Deletes some of what is of no more use. True if more is left.
CREATE FUNCTION jms.sweep() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _now bigint := jms.clock();
    _queue uuid;
    _count bigint;
    _total bigint := 0;
BEGIN
    DELETE FROM jms.entries WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM jms.entries WHERE expires <= _now AND state <> 3 LIMIT 5000 FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS _total = ROW_COUNT;
    -- A stream is forgotten whole.
    DELETE FROM jms.seen WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM jms.seen AS one WHERE until <= _now
            AND NOT EXISTS (SELECT FROM jms.seen WHERE key = one.key AND until > _now OFFSET 0)
        LIMIT 5000 FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS _count = ROW_COUNT;
    _total := _total + _count;
    FOR _queue IN SELECT queue FROM jms.subscriptions WHERE fate IS NOT NULL ORDER BY number FOR UPDATE SKIP LOCKED LOOP
        DELETE FROM jms.entries WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM jms.entries WHERE queue = _queue AND state <> 3
                AND (SELECT fate FROM jms.subscriptions WHERE queue = _queue) <> 'replaced'
            LIMIT 5000 FOR UPDATE SKIP LOCKED));
        GET DIAGNOSTICS _count = ROW_COUNT;
        _total := _total + _count + 1;
        DELETE FROM jms.subscriptions WHERE queue = _queue
            AND NOT EXISTS (SELECT FROM jms.consumers WHERE queue = _queue)
            AND NOT EXISTS (SELECT FROM jms.entries WHERE queue = _queue);
        EXIT WHEN _total >= 5000;
    END LOOP;
    DELETE FROM jms.meters WHERE queue = ANY (ARRAY(
        SELECT queue FROM jms.meters WHERE next < (_now - 60000) * 1000 FOR UPDATE SKIP LOCKED));
    DELETE FROM jms.departures WHERE queue = ANY (ARRAY(
        SELECT queue FROM jms.departures WHERE noted < _now - 600000 FOR UPDATE SKIP LOCKED));
    RETURN _total >= 5000;
END $$;

-- Vacuum cuts only a table's empty end off, so one row there keeps it large, and its indexes never
-- get smaller. So a table that has few rows left is written afresh, which takes a moment. It is read
-- by its key, since reading its empty pages would hold the lock for long.
CREATE FUNCTION jms.shrink(_table regclass) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '100ms' SET enable_seqscan = off SET enable_sort = off AS $$
DECLARE
    _rows bigint := pg_stat_get_live_tuples(_table) + pg_stat_get_dead_tuples(_table);
    _size bigint := pg_relation_size(_table) + pg_indexes_size(_table);
BEGIN
    IF _rows >= 20000 OR _size <= 8388608 + 4096 * _rows OR pg_total_relation_size(_table) - _size > 67108864 THEN
        RETURN;
    END IF;
    -- The statistics lag, and a crash empties them.
    EXECUTE format('SELECT count(*) FROM (SELECT FROM %s LIMIT 20000) AS first', _table) INTO _rows;
    IF _rows < 20000 THEN
        EXECUTE format('CLUSTER %s USING %I', _table, (
            SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = _table AND indisprimary));
    END IF;
EXCEPTION WHEN lock_not_available OR insufficient_privilege THEN
    NULL;
END $$;

-- The topics that retain anything.
CREATE FUNCTION jms.retaining() RETURNS TABLE (topic uuid, destination text) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE topics AS (
        (SELECT topic, destination FROM jms.retained ORDER BY topic LIMIT 1)
        UNION ALL
        SELECT next.* FROM topics, LATERAL (
            SELECT topic, destination FROM jms.retained WHERE topic > topics.topic ORDER BY topic LIMIT 1) AS next)
    SELECT * FROM topics
$$;

-- The id up to which a topic's messages are too old or too many.
CREATE FUNCTION jms.outlived(_topic uuid, _time bigint, _size bigint) RETURNS bigint LANGUAGE sql AS $$
    SELECT greatest(0,
        CASE WHEN _time IS NOT NULL THEN coalesce(
            (SELECT id - 1 FROM jms.retained WHERE topic = _topic AND arrived > jms.clock() - _time ORDER BY id LIMIT 1),
            (SELECT max(id) FROM jms.retained WHERE topic = _topic)) END,
        CASE WHEN _size IS NOT NULL THEN (
            SELECT id FROM (
                SELECT id, sum(size) OVER (ORDER BY id DESC) - size AS newer FROM jms.retained
                WHERE topic = _topic ORDER BY id DESC) AS summed
            WHERE newer >= _size LIMIT 1) END)
$$;

-- Deletes what a topic has outlived, but for what a subscription has yet to replay. Gives the last id
-- of that.
CREATE FUNCTION jms.forget(_topic uuid, _time bigint, _size bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _last bigint := jms.outlived(_topic, _time, _size);
BEGIN
    DELETE FROM jms.retained WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM jms.retained WHERE topic = _topic
            AND id <= least(_last, (SELECT min(replay_from) FROM jms.routes(_topic, true)))
        ORDER BY id LIMIT 1000000 FOR UPDATE SKIP LOCKED));
    RETURN _last;
END $$;

-- The next retained messages of some topics.
CREATE FUNCTION jms.replay(_topics uuid[], _after bigint, _to bigint, _is_last boolean)
RETURNS SETOF jms.retained LANGUAGE sql STABLE AS $$
    SELECT topic, id, arrived, size, key, message_id, sender, destination, message FROM (
        SELECT one.*, sum(size) OVER (ORDER BY id) - size AS before
        FROM unnest(_topics) AS wanted (topic), LATERAL (
            SELECT * FROM jms.retained AS kept WHERE topic = wanted.topic AND id > _after AND id <= _to
                AND NOT (_is_last AND EXISTS (
                    SELECT FROM jms.retained WHERE topic = kept.topic AND key = kept.key AND id > kept.id AND id <= _to))
            ORDER BY id LIMIT 1000) AS one
        ORDER BY id LIMIT 1000) AS summed
    WHERE before < 4194304
$$;

-- A queue's entries in the order of delivery, from a rank and an id. Held, delayed and snoozed ones
-- are only for an operator.
CREATE FUNCTION jms.browse(_queue uuid, _rank smallint, _id bigint, _newest bigint, _is_operator boolean)
RETURNS SETOF jms.entries LANGUAGE sql STABLE AS $$
    SELECT (one).* FROM (
        SELECT one, sum((one).size) OVER (ORDER BY (one).rank, (one).id) - (one).size AS before
        FROM generate_series(0, 6) AS states (state), LATERAL (
            SELECT entries AS one FROM jms.entries
            WHERE queue = _queue AND state = states.state AND (rank, id) >= (_rank, _id) AND id <= _newest
                AND (expires IS NULL OR state = 3 OR expires > date_part('epoch', now()) * 1000)
                AND (_is_operator OR state < 3 OR state = 4 OR due <= date_part('epoch', now()) * 1000)
            ORDER BY rank, id LIMIT 1000) AS listed
        ORDER BY (one).rank, (one).id LIMIT 1000) AS summed
    WHERE before < 1048576
$$;

-- Describes the next thousand queues, subscriptions and topics.
CREATE FUNCTION jms.stats(_from uuid) RETURNS TABLE (key uuid, stats jsonb) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE filled AS (
        (SELECT queue, destination FROM jms.entries WHERE queue >= _from ORDER BY queue LIMIT 1)
        UNION ALL
        SELECT next.* FROM filled, LATERAL (
            SELECT queue, destination FROM jms.entries WHERE queue > filled.queue ORDER BY queue LIMIT 1) AS next
    ), listed AS (
        SELECT queue, min(destination) AS destination FROM (
            (SELECT * FROM filled LIMIT 1000)
            UNION ALL SELECT queue, destination FROM jms.consumers
            UNION ALL SELECT queue, destination FROM jms.subscriptions
            UNION ALL SELECT * FROM jms.retaining()
            UNION ALL SELECT * FROM jms.pauses
                WHERE NOT EXISTS (SELECT FROM jms.subscriptions WHERE topic = key AND fate IS NULL)
        ) AS known WHERE queue >= _from GROUP BY queue ORDER BY queue LIMIT 1000
    )
    SELECT listed.queue, to_jsonb(counts) - 'holders' || to_jsonb(kept) || jsonb_build_object(
        'destination', coalesce(sub.destination, listed.destination),
        'subscription', CASE WHEN sub.queue IS NOT NULL
            THEN to_jsonb(sub) || jsonb_build_object('selector', encode(sub.selector, 'hex')) END,
        'is_paused', EXISTS (SELECT FROM jms.pauses WHERE key = coalesce(sub.topic, listed.queue)),
        'departed', coalesce((SELECT count FROM jms.departures WHERE queue = listed.queue), 0),
        'last_error', (SELECT error FROM jms.entries
            WHERE queue = listed.queue AND due = next_attempt AND state IN (1, 4) AND state < 6 ORDER BY id LIMIT 1),
        'consumers', ARRAY(
            SELECT jsonb_build_array(label, encode(consumers.selector, 'hex'), cardinality(array_positions(holders, consumers.id)))
            FROM jms.consumers JOIN jms.connections ON connections.id = connection
            WHERE queue = listed.queue ORDER BY consumers.id))
    FROM listed LEFT JOIN jms.subscriptions AS sub USING (queue),
    LATERAL (SELECT (date_part('epoch', now()) * 1000)::bigint AS now) AS clock,
    LATERAL (
        SELECT count(*) AS depth, coalesce(sum(size), 0) AS bytes,
            coalesce(sum(size) FILTER (WHERE is_volatile), 0) AS volatile_bytes,
            count(*) FILTER (WHERE state >= 5 AND due > now) AS delayed,
            count(*) FILTER (WHERE state IN (1, 4) AND due > now) AS backing_off,
            min(due) FILTER (WHERE state IN (1, 4) AND due > now) AS next_attempt,
            min(since) FILTER (WHERE state < 5 OR due <= now) AS oldest,
            coalesce(array_agg(holder) FILTER (WHERE state = 3), '{}') AS holders
        FROM jms.entries WHERE queue = listed.queue AND (expires IS NULL OR state = 3 OR expires > now)) AS counts,
    LATERAL (
        SELECT count(*) AS retained, coalesce(sum(size), 0) AS retained_bytes
        FROM jms.retained WHERE topic = listed.queue) AS kept
    ORDER BY listed.queue
$$;

-- Deletes a topic's subscriptions and messages, and counts those. Gives nothing if it has consumers.
CREATE FUNCTION jms.delete_topic(_topic uuid) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _queues uuid[];
    _count bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(jms.lock_of(0), 0), jms.commit_durably();
    _queues := ARRAY(SELECT queue FROM jms.subscriptions WHERE topic = _topic AND fate IS NULL);
    IF EXISTS (SELECT FROM jms.consumers WHERE queue = ANY (_queues)) THEN
        RETURN NULL;
    END IF;
    UPDATE jms.subscriptions SET fate = 'dropped' WHERE queue = ANY (_queues);
    WITH own AS (DELETE FROM jms.entries WHERE queue = _topic RETURNING 1),
        kept AS (DELETE FROM jms.retained WHERE topic = _topic RETURNING 1)
    SELECT (SELECT count(*) FROM own) + (SELECT count(*) FROM kept)
        + (SELECT count(*) FROM jms.entries WHERE queue = ANY (_queues)) INTO _count;
    RETURN _count;
END $$;

-- The planner's statistics of a queue are always out of date, so it is left no choice but the
-- indexes. The functions that these call inherit the settings.
DO $$
DECLARE
    _name text;
BEGIN
    FOREACH _name IN ARRAY '{exchange,offer,look,sweep,detach,delete_temporaries,overflow,browse,stats,replay,outlived,forget,delete_topic}'::text[] LOOP
        EXECUTE format('ALTER FUNCTION jms.%I SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off '
            || 'SET plan_cache_mode = force_generic_plan', _name);
    END LOOP;
END $$;
