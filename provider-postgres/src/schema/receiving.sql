-- Handing messages to consumers, and settling them.

-- What a consumer has to know of a queue beside its messages. A queue is plain if any consumer can
-- simply take its first ready messages.
CREATE FUNCTION jms.standing(_queue uuid, _home uuid, _keeps_order boolean, _now bigint)
RETURNS TABLE (is_paused boolean, is_plain boolean, has_returns boolean, fate text, has_backoff boolean, next_due bigint)
LANGUAGE sql STABLE AS $$
    SELECT
        EXISTS (SELECT FROM jms.pauses WHERE key = _home),
        NOT EXISTS (SELECT FROM jms.entries WHERE queue = _queue AND due <= _now AND state < 6)
            AND NOT EXISTS (SELECT FROM jms.entries
                WHERE queue = _queue AND (grp IS NOT NULL OR size > 65536 OR state = 0 AND failures > 0) AND state < 3)
            AND (NOT _keeps_order OR NOT EXISTS (SELECT FROM jms.entries WHERE queue = _queue AND state = 1)
                OR EXISTS (SELECT FROM jms.consumers WHERE queue = _queue AND is_open AND selector IS NULL OFFSET 1)),
        EXISTS (SELECT FROM jms.entries WHERE queue = _queue AND state = 0),
        (SELECT fate FROM jms.subscriptions WHERE queue = _queue),
        EXISTS (SELECT FROM jms.entries WHERE queue = _queue AND state = 1),
        (SELECT min(due) FROM jms.entries WHERE queue = _queue AND due IS NOT NULL AND state < 6)
$$;

CREATE TYPE jms.claimed AS (
    holder bigint, rank smallint, id bigint, deliveries integer, snoozes integer, destination text, message text);

-- Gives each of `_holders` in turn the next fresh message of a plain queue. No fresh entry has an id below
-- `_floor`, so the search passes over the dead rows that vacuum has yet to remove.
CREATE FUNCTION jms.claim(_queue uuid, _home uuid, _keeps_order boolean, _floor bigint, _holders bigint[])
RETURNS SETOF jms.claimed LANGUAGE plpgsql AS $$
DECLARE
    _now bigint := jms.clock();
    _wanted integer := cardinality(_holders);
BEGIN
    RETURN QUERY
    WITH next AS MATERIALIZED (
        SELECT ARRAY(
            SELECT one.ctid FROM generate_series(0, 9) AS ranks (rank), LATERAL (
                SELECT ctid FROM jms.entries
                WHERE queue = _queue AND state = 2 AND rank = ranks.rank AND id >= _floor
                    AND (expires IS NULL OR expires > _now)
                ORDER BY id LIMIT _wanted FOR UPDATE SKIP LOCKED) AS one
            LIMIT _wanted) AS places
        FROM jms.standing(_queue, _home, _keeps_order, _now) WHERE is_plain AND NOT is_paused AND NOT has_returns)
    UPDATE jms.entries
    SET state = 3, deliveries = 1, holder = _holders[array_position((SELECT places FROM next), ctid)]
    WHERE ctid = ANY ((SELECT places FROM next)::tid[])
    RETURNING holder, rank, id, deliveries, snoozes, destination, message;
END $$;

-- The same for the returned messages that come before all the fresh ones.
CREATE FUNCTION jms.claim_returned(_queue uuid, _floor bigint, _holders bigint[]) RETURNS SETOF jms.claimed
LANGUAGE plpgsql AS $$
DECLARE
    _now bigint := jms.clock();
BEGIN
    RETURN QUERY
    WITH fresh AS MATERIALIZED (
        SELECT one.* FROM generate_series(0, 9) AS ranks (rank), LATERAL (
            SELECT rank, id FROM jms.entries
            WHERE queue = _queue AND state = 2 AND rank = ranks.rank AND id >= _floor ORDER BY id LIMIT 1) AS one
        LIMIT 1
    ), next AS MATERIALIZED (
        SELECT ARRAY(
            SELECT ctid FROM jms.entries
            WHERE queue = _queue AND state = 0 AND (expires IS NULL OR expires > _now)
                AND (rank, id) < (coalesce((SELECT rank FROM fresh), 10::smallint), coalesce((SELECT id FROM fresh), 0))
            ORDER BY rank, id LIMIT cardinality(_holders) FOR UPDATE SKIP LOCKED) AS places
        FROM jms.standing(_queue, NULL, false, _now) WHERE is_plain)
    UPDATE jms.entries
    SET state = 3, deliveries = deliveries + 1, holder = _holders[array_position((SELECT places FROM next), ctid)]
    WHERE ctid = ANY ((SELECT places FROM next)::tid[])
    RETURNING holder, rank, id, deliveries, snoozes, destination, message;
END $$;

-- Makes ready what has waited long enough.
CREATE FUNCTION jms.promote(_queue uuid, _now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _place tid;
BEGIN
    IF EXISTS (SELECT FROM jms.entries WHERE queue = _queue AND due <= _now AND state < 6) THEN
        PERFORM pg_advisory_xact_lock(jms.lock_of(3), uuid_hash(_queue)), jms.mark();
        FOR _place IN
            SELECT ctid FROM jms.entries WHERE queue = _queue AND due <= _now AND state < 6
            ORDER BY due, id LIMIT 1000 FOR UPDATE SKIP LOCKED
        LOOP
            UPDATE jms.entries SET due = NULL, delay_key = NULL, state = CASE state WHEN 5 THEN 2 ELSE 0 END,
                id = CASE state WHEN 5 THEN nextval('jms.ids') ELSE id END
            WHERE ctid = _place;
        END LOOP;
    END IF;
END $$;

-- The first ready entry of each of the next groups after `_group`.
CREATE FUNCTION jms.turns(_queue uuid, _group integer) RETURNS SETOF jms.entries LANGUAGE sql STABLE AS $$
    WITH RECURSIVE groups (grp, place) AS (
        SELECT _group, 0
        UNION ALL
        SELECT (SELECT min(grp) FROM jms.entries WHERE queue = _queue AND grp > groups.grp AND state < 3), place + 1
        FROM groups WHERE grp IS NOT NULL AND place < 16)
    SELECT head.* FROM groups, LATERAL (
        SELECT first.* FROM unnest('{0,2}'::smallint[]) AS states (state), LATERAL (
            SELECT * FROM jms.entries
            WHERE queue = _queue AND grp = groups.grp AND state = states.state AND state < 3
            ORDER BY grp, state, rank, id LIMIT 1) AS first
        ORDER BY rank, id LIMIT 1) AS head
    WHERE place > 0
$$;

-- For a queue that is not plain, or a consumer with a selector: the entries that may come next, among
-- which the caller chooses. The row of kind 0 describes the queue. Those of kind 1 are backing off,
-- those of kind 2 are ready, and those of kind 3 are the heads of the groups whose turn it is.
CREATE FUNCTION jms.offer(
    _queue uuid, _home uuid, _consumer bigint, _keeps_order boolean, _cursors bigint[], _passed bigint[],
    _limit integer, _last_group integer
) RETURNS TABLE (
    kind integer, about jsonb, state smallint, rank smallint, id bigint, deliveries integer, failures integer,
    snoozes integer, grp integer, owners bigint[], destination text, message text
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    _now bigint := jms.clock();
BEGIN
    PERFORM jms.promote(_queue, _now);
    RETURN QUERY
    WITH facts AS MATERIALIZED (
        SELECT standing.*, replay_from, replay_to, replays_last,
            EXISTS (SELECT FROM jms.entries WHERE queue = _queue AND grp IS NOT NULL AND state < 3) AS has_groups
        FROM jms.standing(_queue, _home, _keeps_order, _now) AS standing
        LEFT JOIN jms.subscriptions ON queue = _queue
    ), rivals AS MATERIALIZED (
        SELECT id, is_open, selector FROM jms.consumers WHERE queue = _queue AND id <> _consumer
    ), ready AS MATERIALIZED (
        SELECT * FROM (
            (SELECT * FROM jms.entries
            WHERE queue = _queue AND state = 0 AND (expires IS NULL OR expires > _now)
                AND id NOT IN (SELECT unnest(_passed))
            ORDER BY rank, id LIMIT _limit)
            UNION ALL
            (SELECT one.* FROM generate_series(0, 9) AS ranks (rank), LATERAL (
                SELECT * FROM jms.entries
                WHERE queue = _queue AND state = 2 AND rank = ranks.rank AND id >= _cursors[ranks.rank + 1]
                    AND (expires IS NULL OR expires > _now) AND id NOT IN (SELECT unnest(_passed))
                ORDER BY id LIMIT _limit) AS one
            WHERE (SELECT replay_to IS NULL FROM facts) LIMIT _limit)
        ) AS either WHERE (SELECT NOT is_paused FROM facts) ORDER BY rank, id LIMIT _limit
    ), listed AS (
        SELECT 1 AS kind, * FROM (
            SELECT * FROM jms.entries
            WHERE queue = _queue AND state = 1 AND grp IS NULL AND (expires IS NULL OR expires > _now)
                AND _keeps_order AND NOT EXISTS (SELECT FROM rivals WHERE is_open AND selector IS NULL)
            ORDER BY rank, id LIMIT 64) AS failed
        UNION ALL
        SELECT 2, * FROM ready
        UNION ALL
        SELECT 3, * FROM jms.turns(_queue, _last_group)
        WHERE _last_group IS NOT NULL AND (expires IS NULL OR expires > _now) AND EXISTS (SELECT FROM ready)
    ), fitting AS (
        SELECT *, CASE WHEN grp IS NOT NULL THEN ARRAY(
            SELECT consumer FROM jms.owners WHERE queue = _queue AND bucket = grp % 4096 ORDER BY number) END AS owners
        FROM (SELECT *, sum(size) OVER (PARTITION BY kind ORDER BY rank, id) - size AS before FROM listed) AS summed
        WHERE before < 4194304
    )
    SELECT 0, to_jsonb(facts) || jsonb_build_object(
            'found', (SELECT count(*) FROM ready),
            'rivals', (SELECT coalesce(jsonb_agg(jsonb_build_array(id, is_open, encode(selector, 'hex'))), '[]') FROM rivals),
            -- It changes whenever a message that was passed over for its group may have become free.
            'holdups', CASE WHEN has_groups THEN (SELECT coalesce(sum(id), 0) FROM rivals)
                || ' ' || (SELECT coalesce(sum(id + due), 0) FROM jms.entries WHERE queue = _queue AND state = 1) END),
        NULL::smallint, NULL::smallint, NULL::bigint, NULL::integer, NULL::integer, NULL::integer, NULL::integer,
        NULL::bigint[], NULL, NULL
    FROM facts
    UNION ALL
    -- One whose group is held up, or is another's, comes without its message.
    SELECT kind, NULL, state, rank, id, deliveries, failures, snoozes, grp, owners, destination, CASE
        WHEN grp IS NULL THEN message
        WHEN EXISTS (SELECT FROM rivals WHERE id = owners[1] AND selector IS NULL) THEN NULL
        WHEN NOT EXISTS (SELECT FROM jms.entries AS failed
            WHERE queue = _queue AND failed.grp = fitting.grp AND failed.state = 1
                AND (failed.rank, failed.id) < (fitting.rank, fitting.id)
                AND (failed.expires IS NULL OR failed.expires > _now)) THEN message END
    FROM fitting
    ORDER BY 1, 4, 5;
END $$;

-- Gives a consumer those of the entries that it has chosen which are still as it saw them, within
-- the queue's pace. A last row with no id says when a pace that has stopped it allows more.
CREATE FUNCTION jms.take(_step jsonb) RETURNS TABLE (its_id bigint, not_before bigint) LANGUAGE plpgsql AS $$
DECLARE
    _queue uuid := _step->>'queue';
    _holder bigint := _step->>'holder';
    _room bigint := _step->>'most';
    _spacing bigint := _step->>'spacing';
    _taken integer := 0;
    _skipped integer[] := '{}';
    _now bigint;
    _next bigint;
    _one record;
BEGIN
    IF (_step->'is_counted')::boolean THEN
        PERFORM pg_advisory_xact_lock(jms.lock_of(3), uuid_hash(_queue));
    END IF;
    IF EXISTS (SELECT FROM jms.pauses WHERE key = (_step->>'home')::uuid) THEN
        RETURN;
    END IF;
    IF _step ? 'max_in_flight' THEN
        _room := least(_room, (_step->>'max_in_flight')::bigint
            - (SELECT count(*) FROM jms.entries WHERE queue = _queue AND state = 3));
    END IF;
    IF _spacing IS NOT NULL AND _room > 0 THEN
        _now := date_part('epoch', clock_timestamp()) * 1000000;
        -- A steady stream may make up for 10 ms that it has lost to round trips.
        _next := coalesce((SELECT next FROM jms.meters WHERE queue = _queue AND next > _now - 10000), _now);
        _room := CASE WHEN _next > _now THEN 0 ELSE least(_room, 1 + (_now - _next) / _spacing) END;
    END IF;
    IF _room <= 0 THEN
        RETURN QUERY SELECT NULL::bigint, (_next + 999) / 1000;
        RETURN;
    END IF;
    FOR _one IN SELECT * FROM jsonb_to_recordset(_step->'entries') AS chosen (
        state smallint, rank smallint, id bigint, deliveries integer, grp integer, rivals numeric)
    LOOP
        IF _one.grp IS NOT NULL THEN
            CONTINUE WHEN _one.grp = ANY (_skipped) OR _one.rivals <> (SELECT coalesce(sum(consumer), 0)
                FROM jms.owners WHERE queue = _queue AND bucket = _one.grp % 4096 AND consumer <> _holder);
        END IF;
        UPDATE jms.entries SET state = 3, holder = _holder, deliveries = deliveries + 1 WHERE ctid = (
            SELECT ctid FROM jms.entries WHERE queue = _queue AND state = _one.state AND rank = _one.rank
                AND id = _one.id AND deliveries = _one.deliveries FOR UPDATE SKIP LOCKED);
        IF NOT FOUND THEN
            _skipped := _skipped || _one.grp;
            CONTINUE;
        END IF;
        IF _one.grp IS NOT NULL THEN
            INSERT INTO jms.owners VALUES (_queue, _one.grp % 4096, _holder) ON CONFLICT DO NOTHING;
        END IF;
        its_id := _one.id;
        RETURN NEXT;
        _taken := _taken + 1;
        EXIT WHEN _taken = _room;
    END LOOP;
    IF _spacing IS NOT NULL AND _taken > 0 THEN
        INSERT INTO jms.meters VALUES (_queue, _next + _taken * _spacing)
        ON CONFLICT (queue) DO UPDATE SET next = excluded.next;
    END IF;
END $$;

-- Deletes entries that are as the caller saw them. False if any is not. The holder and the count of
-- deliveries are a claim's proof, so a consumer that has lost its claim deletes nothing.
CREATE FUNCTION jms.remove(_entries jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _alike jsonb;
    _ids bigint[];
    _holders bigint[];
    _removed bigint;
BEGIN
    FOR _at IN 0 .. jsonb_array_length(_entries) - 1 LOOP
        _alike := _entries->_at;
        _ids := _alike->>'ids';
        _holders := _alike->>'holders';
        DELETE FROM jms.entries
        WHERE queue = (_alike->>'queue')::uuid AND state = (_alike->'state')::smallint
            AND rank = (_alike->'rank')::smallint AND id = ANY (_ids)
            AND deliveries = (_alike->'deliveries')::integer AND holder = ANY (_holders);
        GET DIAGNOSTICS _removed = ROW_COUNT;
        IF _removed < cardinality(_ids) THEN
            RETURN false;
        END IF;
    END LOOP;
    RETURN true;
END $$;

-- Puts held entries back.
CREATE FUNCTION jms.give_back(_entries jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _now bigint := jms.clock();
    _one record;
BEGIN
    FOR _one IN SELECT * FROM jsonb_to_recordset(_entries) AS given (
        queue uuid, rank smallint, id bigint, holder bigint, deliveries integer,
        becomes smallint, wait bigint, was_seen boolean, failures integer, snoozes integer, error text)
    LOOP
        UPDATE jms.entries SET state = _one.becomes, holder = 0, due = _now + _one.wait,
            deliveries = deliveries - (NOT _one.was_seen)::integer, failures = _one.failures,
            snoozes = _one.snoozes, error = CASE WHEN _one.was_seen THEN _one.error ELSE error END
        WHERE queue = _one.queue AND state = 3 AND rank = _one.rank AND id = _one.id
            AND holder = _one.holder AND deliveries = _one.deliveries;
    END LOOP;
END $$;

-- For each queue, a new floor and whether a consumer might find anything. The first row has only
-- the horizon.
CREATE FUNCTION jms.look(_queues uuid[], _floors bigint[])
RETURNS TABLE (its_queue uuid, its_floor bigint, has_work boolean) LANGUAGE plpgsql AS $$
DECLARE
    _horizon bigint := jms.horizon();
    _now bigint := jms.clock();
BEGIN
    RETURN QUERY SELECT NULL::uuid, _horizon, false;
    RETURN QUERY
    SELECT watched.queue, least(_horizon + 1, oldest), oldest IS NOT NULL
        OR EXISTS (SELECT FROM jms.entries WHERE queue = watched.queue AND state = 0)
        OR EXISTS (SELECT FROM jms.entries WHERE queue = watched.queue AND due <= _now + 1000 AND state < 6)
    FROM unnest(_queues, _floors) AS watched (queue, floor), LATERAL (
        SELECT min((
            SELECT id FROM jms.entries
            WHERE queue = watched.queue AND state = 2 AND rank = ranks.rank AND id >= watched.floor
            ORDER BY id LIMIT 1)) AS oldest
        FROM generate_series(0, 9) AS ranks (rank)) AS fresh;
END $$;
