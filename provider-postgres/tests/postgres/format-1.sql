SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA jms;
CREATE TYPE jms.claimed AS (
	holder bigint,
	rank smallint,
	id bigint,
	deliveries integer,
	snoozes integer,
	destination text,
	message text
);
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE jms.entries (
    queue uuid NOT NULL,
    state smallint NOT NULL,
    rank smallint NOT NULL,
    size integer NOT NULL,
    id bigint NOT NULL,
    holder bigint DEFAULT 0 NOT NULL,
    since bigint NOT NULL,
    due bigint,
    expires bigint,
    deliveries integer DEFAULT 0 NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    snoozes integer DEFAULT 0 NOT NULL,
    grp integer,
    is_volatile boolean NOT NULL,
    has_killed boolean DEFAULT false NOT NULL,
    delay_key uuid,
    sender uuid,
    destination text NOT NULL,
    error text,
    message text NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='10000', autovacuum_vacuum_cost_delay='0');
CREATE FUNCTION jms.browse(_queue uuid, _rank smallint, _id bigint, _newest bigint, _is_operator boolean) RETURNS SETOF jms.entries
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
    SELECT (one).* FROM (
        SELECT one, sum((one).size) OVER (ORDER BY (one).rank, (one).id) - (one).size AS before
        FROM generate_series(0, 6) AS states (state), LATERAL (
            SELECT entries AS one FROM "jms".entries
            WHERE queue = _queue AND state = states.state AND (rank, id) >= (_rank, _id) AND id <= _newest
                AND (expires IS NULL OR state = 3 OR expires > date_part('epoch', now()) * 1000)
                AND (_is_operator OR state < 3 OR state = 4 OR due <= date_part('epoch', now()) * 1000)
            ORDER BY rank, id LIMIT 1000) AS listed
        ORDER BY (one).rank, (one).id LIMIT 1000) AS summed
    WHERE before < 1048576
$$;
CREATE FUNCTION jms.cancel(_queue uuid, _key uuid) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM "jms".entries WHERE queue = _queue AND delay_key = _key AND due > "jms".clock();
    IF FOUND THEN
        RETURN true;
    END IF;
    UPDATE "jms".entries SET delay_key = NULL WHERE queue = _queue AND delay_key = _key;
    RETURN false;
END $$;
CREATE FUNCTION jms.claim(_queue uuid, _home uuid, _keeps_order boolean, _floor bigint, _holders bigint[]) RETURNS SETOF jms.claimed
    LANGUAGE plpgsql
    AS $$
DECLARE
    _now bigint := "jms".clock();
    _wanted integer := cardinality(_holders);
BEGIN
    RETURN QUERY
    WITH next AS MATERIALIZED (
        SELECT ARRAY(
            SELECT one.ctid FROM generate_series(0, 9) AS ranks (rank), LATERAL (
                SELECT ctid FROM "jms".entries
                WHERE queue = _queue AND state = 2 AND rank = ranks.rank AND id >= _floor
                    AND (expires IS NULL OR expires > _now)
                ORDER BY id LIMIT _wanted FOR UPDATE SKIP LOCKED) AS one
            LIMIT _wanted) AS places
        FROM "jms".standing(_queue, _home, _keeps_order, _now) WHERE is_plain AND NOT is_paused AND NOT has_returns)
    UPDATE "jms".entries
    SET state = 3, deliveries = 1, holder = _holders[array_position((SELECT places FROM next), ctid)]
    WHERE ctid = ANY ((SELECT places FROM next)::tid[])
    RETURNING holder, rank, id, deliveries, snoozes, destination, message;
END $$;
CREATE FUNCTION jms.claim_returned(_queue uuid, _floor bigint, _holders bigint[]) RETURNS SETOF jms.claimed
    LANGUAGE plpgsql
    AS $$
DECLARE
    _now bigint := "jms".clock();
BEGIN
    RETURN QUERY
    WITH fresh AS MATERIALIZED (
        SELECT one.* FROM generate_series(0, 9) AS ranks (rank), LATERAL (
            SELECT rank, id FROM "jms".entries
            WHERE queue = _queue AND state = 2 AND rank = ranks.rank AND id >= _floor ORDER BY id LIMIT 1) AS one
        LIMIT 1
    ), next AS MATERIALIZED (
        SELECT ARRAY(
            SELECT ctid FROM "jms".entries
            WHERE queue = _queue AND state = 0 AND (expires IS NULL OR expires > _now)
                AND (rank, id) < (coalesce((SELECT rank FROM fresh), 10::smallint), coalesce((SELECT id FROM fresh), 0))
            ORDER BY rank, id LIMIT cardinality(_holders) FOR UPDATE SKIP LOCKED) AS places
        FROM "jms".standing(_queue, NULL, false, _now) WHERE is_plain)
    UPDATE "jms".entries
    SET state = 3, deliveries = deliveries + 1, holder = _holders[array_position((SELECT places FROM next), ctid)]
    WHERE ctid = ANY ((SELECT places FROM next)::tid[])
    RETURNING holder, rank, id, deliveries, snoozes, destination, message;
END $$;
CREATE FUNCTION jms.clock() RETURNS bigint
    LANGUAGE sql
    AS $$ SELECT floor(date_part('epoch', clock_timestamp()) * 1000)::bigint $$;
CREATE FUNCTION jms.commit_durably() RETURNS text
    LANGUAGE sql
    AS $$
    SELECT CASE WHEN current_setting('synchronous_commit') = 'off'
        THEN set_config('synchronous_commit', 'on', true) END
$$;
CREATE FUNCTION jms.connect(_process integer, _client_key uuid, _label text) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    _connection bigint;
BEGIN
    PERFORM "jms".enter(_process);
    INSERT INTO "jms".connections (process, client_key, label) VALUES (_process, _client_key, _label)
    ON CONFLICT DO NOTHING RETURNING id INTO _connection;
    RETURN _connection;
END $$;
CREATE FUNCTION jms.cut_off(_process integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pg_terminate_backend(pid) FROM (
        SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE locktype = 'advisory' AND classid = "jms".lock_of(1) AND objid = _process AND objsubid = 2
            AND mode = 'ShareLock' AND datname = current_database() AND wait_event = 'ClientWrite'
        OFFSET 0) AS stuck;
EXCEPTION WHEN insufficient_privilege THEN
    NULL;
END $$;
CREATE FUNCTION jms.delete_temporaries(_keys uuid[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    IF cardinality(_keys) > 0 THEN
        PERFORM pg_advisory_xact_lock("jms".lock_of(0), 0);
        DELETE FROM "jms".temporaries WHERE key = ANY (_keys);
        DELETE FROM "jms".entries WHERE queue = ANY (_keys) AND state <> 3;
    END IF;
END $$;
CREATE FUNCTION jms.delete_topic(_topic uuid) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    _queues uuid[];
    _count bigint;
BEGIN
    PERFORM pg_advisory_xact_lock("jms".lock_of(0), 0), "jms".commit_durably();
    _queues := ARRAY(SELECT queue FROM "jms".subscriptions WHERE topic = _topic AND fate IS NULL);
    IF EXISTS (SELECT FROM "jms".consumers WHERE queue = ANY (_queues)) THEN
        RETURN NULL;
    END IF;
    UPDATE "jms".subscriptions SET fate = 'dropped' WHERE queue = ANY (_queues);
    WITH own AS (DELETE FROM "jms".entries WHERE queue = _topic RETURNING 1),
        kept AS (DELETE FROM "jms".retained WHERE topic = _topic RETURNING 1)
    SELECT (SELECT count(*) FROM own) + (SELECT count(*) FROM kept)
        + (SELECT count(*) FROM "jms".entries WHERE queue = ANY (_queues)) INTO _count;
    RETURN _count;
END $$;
CREATE FUNCTION jms.deliver(_step jsonb, _messages text[]) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    _outcome text;
BEGIN
    IF _step ? 'seen' THEN
        IF NOT "jms".is_new(_step->'seen') THEN
            RETURN 'duplicate';
        END IF;
    END IF;
    PERFORM "jms".mark();
    IF NOT _step ? 'replaces' THEN
        PERFORM "jms".put(_step->'copies', _messages);
    ELSE
        -- Another transaction can take the key between the two statements.
        LOOP
            BEGIN
                _outcome := CASE WHEN "jms".cancel((_step->'replaces'->>0)::uuid, (_step->'replaces'->>1)::uuid)
                    THEN 'replaced' END;
                PERFORM "jms".put(_step->'copies', _messages);
                EXIT;
            EXCEPTION WHEN unique_violation THEN
                IF current_setting('transaction_isolation') <> 'read committed' THEN
                    RAISE 'another transaction has sent under the same delay key' USING ERRCODE = '40001';
                END IF;
            END;
        END LOOP;
    END IF;
    IF _step ? 'retained' THEN
        INSERT INTO "jms".retained
        SELECT topic, nextval('"jms".ids'), "jms".clock(), octet_length(_messages[message]), key, message_id, sender,
            destination, _messages[message]
        FROM jsonb_to_recordset(_step->'retained') AS kept (
            topic uuid, key uuid, message_id uuid, sender uuid, destination text, message integer);
    END IF;
    RETURN _outcome;
END $$;
CREATE FUNCTION jms.detach(_consumers bigint[], _are_done boolean, _have_died boolean) RETURNS SETOF uuid
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    _one record;
BEGIN
    IF EXISTS (SELECT FROM "jms".consumers WHERE id = ANY (_consumers) AND destination NOT LIKE 'queue:%') THEN
        PERFORM pg_advisory_xact_lock("jms".lock_of(0), 0);
    END IF;
    FOR _one IN
        SELECT queue, destination, array_agg(id) AS ids FROM "jms".consumers WHERE id = ANY (_consumers)
        GROUP BY queue, destination
    LOOP
        IF _have_died THEN
            UPDATE "jms".entries SET state = 0, holder = 0, failures = failures + has_killed::integer, has_killed = true
            WHERE queue = _one.queue AND state = 3 AND holder = ANY (_one.ids);
        END IF;
        IF _are_done THEN
            DELETE FROM "jms".consumers WHERE id = ANY (_one.ids);
        ELSE
            UPDATE "jms".consumers SET is_open = false WHERE id = ANY (_one.ids);
        END IF;
        UPDATE "jms".subscriptions SET fate = 'dropped' WHERE queue = _one.queue AND NOT is_durable AND fate IS NULL
            AND NOT EXISTS (SELECT FROM "jms".consumers WHERE queue = _one.queue AND is_open);
        IF _one.destination LIKE 'temp-queue:%' AND NOT EXISTS (SELECT FROM "jms".temporaries WHERE key = _one.queue) THEN
            DELETE FROM "jms".entries WHERE queue = _one.queue AND state <> 3;
        END IF;
        RETURN NEXT _one.queue;
    END LOOP;
END $$;
CREATE FUNCTION jms.disconnect(_connection bigint) RETURNS SETOF uuid
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN QUERY SELECT "jms".detach(ARRAY(SELECT id FROM "jms".consumers WHERE connection = _connection), true, true);
    PERFORM "jms".delete_temporaries(ARRAY(SELECT key FROM "jms".temporaries WHERE connection = _connection));
    DELETE FROM "jms".connections WHERE id = _connection;
END $$;
CREATE FUNCTION jms.drop_oldest(_step jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM "jms".entries WHERE state <> 3 AND ctid = ANY (ARRAY(
        SELECT ctid FROM (
            SELECT ctid, state, is_volatile, row_number() OVER newer AS place,
                coalesce(sum(size) FILTER (WHERE is_volatile) OVER newer, 0) AS volatile,
                coalesce(sum(size) FILTER (WHERE NOT is_volatile) OVER newer, 0) AS stored
            FROM "jms".entries WHERE queue = (_step->>'queue')::uuid
            WINDOW newer AS (ORDER BY state = 3 DESC, id DESC ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW)
        ) AS counted
        WHERE place > 1 AND (place > (_step->>'messages')::numeric OR CASE WHEN is_volatile
            THEN volatile >= (_step->>'volatile')::numeric ELSE stored >= (_step->>'stored')::numeric END)));
END $$;
CREATE FUNCTION jms.enter(_process integer) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    _version bigint;
BEGIN
    PERFORM pg_advisory_xact_lock_shared("jms".lock_of(1), _process), "jms".commit_durably();
    SELECT (SELECT settings_version FROM "jms".store) INTO _version FROM "jms".processes WHERE id = _process;
    IF NOT FOUND THEN
        RAISE 'this process was given up for dead, and its messages were returned' USING ERRCODE = 'JM002';
    END IF;
    RETURN _version;
END $$;
CREATE FUNCTION jms.exchange(_process integer, _version bigint, _steps jsonb, _messages text[]) RETURNS TABLE(step integer, outcome text, number bigint, rank smallint, id bigint, deliveries integer, snoozes integer, destination text, message text)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
#variable_conflict use_column
DECLARE
    _step jsonb;
    _holders bigint[];
    _count bigint;
    _now bigint;
    _standing record;
BEGIN
    IF _process IS NOT NULL THEN
        IF "jms".enter(_process) <> _version THEN
            PERFORM "jms".outdated();
        END IF;
    END IF;
    FOR _at IN 0 .. jsonb_array_length(_steps) - 1 LOOP
        _step := _steps->_at;
        outcome := NULL;
        CASE _step->>'do'
        WHEN 'claim' THEN
            _holders := _step->>'holders';
            RETURN QUERY SELECT _at, NULL::text, * FROM "jms".claim((_step->>'queue')::uuid, (_step->>'home')::uuid,
                (_step->'keeps_order')::boolean, (_step->'floor')::bigint, _holders);
            GET DIAGNOSTICS _count = ROW_COUNT;
            IF _count < cardinality(_holders) THEN
                _now := "jms".clock();
                SELECT * INTO _standing FROM "jms".standing((_step->>'queue')::uuid, (_step->>'home')::uuid,
                    (_step->'keeps_order')::boolean, _now);
                IF _count = 0 AND _standing.is_plain AND _standing.has_returns AND NOT _standing.is_paused THEN
                    -- A batch takes returned and fresh messages together, which needs a search.
                    IF (_step->'are_single')::boolean THEN
                        RETURN QUERY SELECT _at, NULL::text, *
                        FROM "jms".claim_returned((_step->>'queue')::uuid, (_step->'floor')::bigint, _holders);
                        GET DIAGNOSTICS _count = ROW_COUNT;
                    END IF;
                    _standing.is_plain := _count > 0;
                END IF;
                outcome := to_json(_standing);
            END IF;
        WHEN 'acknowledge' THEN
            IF NOT "jms".remove(_step->'entries') THEN
                RAISE 'the consumer has lost its claim to the message, which was given to another'
                    USING ERRCODE = CASE WHEN _process IS NULL THEN 'JM004' ELSE 'JM002' END;
            END IF;
        WHEN 'send' THEN
            outcome := "jms".deliver(_step, _messages);
        WHEN 'number' THEN
            IF NOT "jms".is_new(_step) THEN
                RAISE 'some of these sends are repeats' USING ERRCODE = 'JM004';
            END IF;
        WHEN 'take' THEN
            RETURN QUERY SELECT _at, NULL, not_before, NULL::smallint, its_id, NULL::integer, NULL::integer, NULL, NULL
            FROM "jms".take(_step);
        WHEN 'give_back' THEN
            PERFORM "jms".give_back(_step->'entries');
        WHEN 'hold_routes' THEN
            PERFORM "jms".hold_routes(_step);
        WHEN 'remove' THEN
            IF NOT "jms".remove(_step->'entries') THEN
                PERFORM "jms".outdated();
            END IF;
        WHEN 'drop_oldest' THEN
            PERFORM "jms".drop_oldest(_step);
        WHEN 'cancel' THEN
            IF NOT "jms".cancel((_step->>'queue')::uuid, (_step->>'key')::uuid) THEN
                outcome := 'absent';
                IF _step ? 'refusal' THEN
                    RAISE '%', _step->>'refusal' USING ERRCODE = 'JM004';
                END IF;
            END IF;
        WHEN 'records' THEN
            DELETE FROM "jms".records
            WHERE key = ANY (ARRAY(SELECT decode(key, 'hex') FROM jsonb_each_text(_step->'values') WHERE value IS NULL));
            INSERT INTO "jms".records
            SELECT decode(key, 'hex'), decode(value, 'hex') FROM jsonb_each_text(_step->'values') WHERE value IS NOT NULL
            ON CONFLICT (key) DO UPDATE SET value = excluded.value;
        WHEN 'put_schedule' THEN
            INSERT INTO "jms".schedules AS old SELECT * FROM jsonb_populate_record(NULL::"jms".schedules, _step)
            ON CONFLICT (name) DO UPDATE SET
                (every, cron, zone, catch_up, time_to_live, destination, message) = (excluded.every, excluded.cron,
                    excluded.zone, excluded.catch_up, excluded.time_to_live, excluded.destination, excluded.message),
                (origin, next) = (SELECT CASE WHEN is_same THEN old.origin ELSE excluded.origin END,
                        CASE WHEN is_same THEN old.next ELSE excluded.next END
                    FROM (SELECT (old.every, old.cron, old.zone)
                        IS NOT DISTINCT FROM (excluded.every, excluded.cron, excluded.zone) AS is_same) AS terms);
        WHEN 'remove_schedule' THEN
            DELETE FROM "jms".schedules WHERE name = _step->>'name';
            outcome := CASE WHEN NOT FOUND THEN 'absent' END;
        WHEN 'advance_schedule' THEN
            UPDATE "jms".schedules SET next = (_step->'to')::bigint
            WHERE name = _step->>'name' AND next = (_step->'from')::bigint AND origin = (_step->>'origin')::uuid;
            IF NOT FOUND THEN
                PERFORM "jms".outdated();
            END IF;
        WHEN 'advance_replay' THEN
            UPDATE "jms".subscriptions SET replay_from = (_step->>'to')::bigint,
                replay_to = CASE WHEN _step ? 'to' THEN replay_to END
            WHERE queue = (_step->>'queue')::uuid AND replay_from = (_step->'from')::bigint;
            IF NOT FOUND THEN
                PERFORM "jms".outdated();
            END IF;
        WHEN 'join' THEN
            IF NOT EXISTS (SELECT FROM "jms".store WHERE id = (_step->>'store')::uuid) THEN
                RAISE 'this transaction is in another database than the connection''s; give both the same one'
                    USING ERRCODE = 'JM004';
            END IF;
            IF (_step->'commits_next')::boolean THEN
                -- A process that froze before its commit would keep its messages from everyone.
                PERFORM set_config('idle_in_transaction_session_timeout', '10s', true), "jms".commit_durably();
            END IF;
        WHEN 'hurry' THEN
            PERFORM set_config('lock_timeout', '1ms', true) WHERE _process IS NOT NULL;
        WHEN 'wake' THEN
            PERFORM "jms".wake((_step->>'queue')::uuid);
        END CASE;
        IF outcome IS NOT NULL THEN
            step := _at;
            RETURN NEXT;
        END IF;
    END LOOP;
END $$;
CREATE FUNCTION jms.forget(_topic uuid, _time bigint, _size bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    _last bigint := "jms".outlived(_topic, _time, _size);
BEGIN
    DELETE FROM "jms".retained WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM "jms".retained WHERE topic = _topic
            AND id <= least(_last, (SELECT min(replay_from) FROM "jms".routes(_topic, true)))
        ORDER BY id LIMIT 1000000 FOR UPDATE SKIP LOCKED));
    RETURN _last;
END $$;
CREATE FUNCTION jms.give_back(_entries jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _now bigint := "jms".clock();
    _one record;
BEGIN
    FOR _one IN SELECT * FROM jsonb_to_recordset(_entries) AS given (
        queue uuid, rank smallint, id bigint, holder bigint, deliveries integer,
        becomes smallint, wait bigint, was_seen boolean, failures integer, snoozes integer, error text)
    LOOP
        UPDATE "jms".entries SET state = _one.becomes, holder = 0, due = _now + _one.wait,
            deliveries = deliveries - (NOT _one.was_seen)::integer, failures = _one.failures,
            snoozes = _one.snoozes, error = CASE WHEN _one.was_seen THEN _one.error ELSE error END
        WHERE queue = _one.queue AND state = 3 AND rank = _one.rank AND id = _one.id
            AND holder = _one.holder AND deliveries = _one.deliveries;
    END LOOP;
END $$;
CREATE FUNCTION jms.hold_routes(_step jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _key uuid := _step->>'key';
    _is_temporary boolean := _step->>'destination' LIKE 'temp-%';
BEGIN
    PERFORM pg_advisory_xact_lock_shared("jms".lock_of(0), 0);
    IF _is_temporary THEN
        IF NOT EXISTS (SELECT FROM "jms".temporaries WHERE key = _key) THEN
            RAISE '% does not exist; it was deleted, or its connection has closed',
                _step->>'destination' USING ERRCODE = 'JM003';
        END IF;
    END IF;
    IF _step ? 'count' THEN
        PERFORM "jms".outdated() FROM "jms".routes(_key, NOT _is_temporary)
        HAVING (count(*), coalesce(max(number), 0)) <> ((_step->>'count')::bigint, (_step->>'newest')::bigint);
    END IF;
END $$;
CREATE FUNCTION jms.horizon() RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    _last bigint := "jms".last_id();
BEGIN
    RETURN least(_last, (
        SELECT min(((classid::bigint & 65535) << 32) | objid::bigint) FROM pg_locks
        WHERE locktype = 'advisory' AND objsubid = 1 AND classid::bigint >> 16 = "jms".lock_of(0) >> 16
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())));
END $$;
CREATE FUNCTION jms.is_new(_seen jsonb) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    _now bigint := "jms".clock();
    _until bigint := _now + (_seen->>'window')::bigint;
BEGIN
    IF _seen ? 'first' THEN
        RETURN "jms".remember((_seen->>'key')::uuid, (_seen->'first')::numeric, (_seen->'last')::numeric, _until);
    END IF;
    INSERT INTO "jms".seen AS old VALUES ((_seen->>'key')::uuid, 0, 0, _until)
    ON CONFLICT (key, last) DO UPDATE SET until = _until WHERE old.until <= _now;
    RETURN FOUND;
END $$;
CREATE FUNCTION jms.key_of(_name text) RETURNS uuid
    LANGUAGE sql STABLE
    AS $$ SELECT encode(substring(sha256(convert_to(_name, 'UTF8')) FOR 16), 'hex')::uuid $$;
CREATE FUNCTION jms.last_id() RETURNS bigint
    LANGUAGE sql
    AS $$ SELECT coalesce(pg_sequence_last_value('"jms".ids'), 0) $$;
CREATE FUNCTION jms.lock_of(_kind integer) RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT (hashtext('"jms".') & 2147483632) + _kind $$;
CREATE FUNCTION jms.look(_queues uuid[], _floors bigint[]) RETURNS TABLE(its_queue uuid, its_floor bigint, has_work boolean)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    _horizon bigint := "jms".horizon();
    _now bigint := "jms".clock();
BEGIN
    RETURN QUERY SELECT NULL::uuid, _horizon, false;
    RETURN QUERY
    SELECT watched.queue, least(_horizon + 1, oldest), oldest IS NOT NULL
        OR EXISTS (SELECT FROM "jms".entries WHERE queue = watched.queue AND state = 0)
        OR EXISTS (SELECT FROM "jms".entries WHERE queue = watched.queue AND due <= _now + 1000 AND state < 6)
    FROM unnest(_queues, _floors) AS watched (queue, floor), LATERAL (
        SELECT min((
            SELECT id FROM "jms".entries
            WHERE queue = watched.queue AND state = 2 AND rank = ranks.rank AND id >= watched.floor
            ORDER BY id LIMIT 1)) AS oldest
        FROM generate_series(0, 9) AS ranks (rank)) AS fresh;
END $$;
CREATE FUNCTION jms.mark() RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _flag text := 'jms_marks.' || 's' || "jms".lock_of(0);
BEGIN
    IF current_setting(_flag, true) IS DISTINCT FROM 'on' THEN
        PERFORM pg_advisory_xact_lock_shared((("jms".lock_of(0) >> 16)::bigint << 48) | "jms".last_id()),
            set_config(_flag, 'on', true);
    END IF;
END $$;
CREATE FUNCTION jms.offer(_queue uuid, _home uuid, _consumer bigint, _keeps_order boolean, _cursors bigint[], _passed bigint[], _limit integer, _last_group integer) RETURNS TABLE(kind integer, about jsonb, state smallint, rank smallint, id bigint, deliveries integer, failures integer, snoozes integer, grp integer, owners bigint[], destination text, message text)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
#variable_conflict use_column
DECLARE
    _now bigint := "jms".clock();
BEGIN
    PERFORM "jms".promote(_queue, _now);
    RETURN QUERY
    WITH facts AS MATERIALIZED (
        SELECT standing.*, replay_from, replay_to, replays_last,
            EXISTS (SELECT FROM "jms".entries WHERE queue = _queue AND grp IS NOT NULL AND state < 3) AS has_groups
        FROM "jms".standing(_queue, _home, _keeps_order, _now) AS standing
        LEFT JOIN "jms".subscriptions ON queue = _queue
    ), rivals AS MATERIALIZED (
        SELECT id, is_open, selector FROM "jms".consumers WHERE queue = _queue AND id <> _consumer
    ), ready AS MATERIALIZED (
        SELECT * FROM (
            (SELECT * FROM "jms".entries
            WHERE queue = _queue AND state = 0 AND (expires IS NULL OR expires > _now)
                AND id NOT IN (SELECT unnest(_passed))
            ORDER BY rank, id LIMIT _limit)
            UNION ALL
            (SELECT one.* FROM generate_series(0, 9) AS ranks (rank), LATERAL (
                SELECT * FROM "jms".entries
                WHERE queue = _queue AND state = 2 AND rank = ranks.rank AND id >= _cursors[ranks.rank + 1]
                    AND (expires IS NULL OR expires > _now) AND id NOT IN (SELECT unnest(_passed))
                ORDER BY id LIMIT _limit) AS one
            WHERE (SELECT replay_to IS NULL FROM facts) LIMIT _limit)
        ) AS either WHERE (SELECT NOT is_paused FROM facts) ORDER BY rank, id LIMIT _limit
    ), listed AS (
        SELECT 1 AS kind, * FROM (
            SELECT * FROM "jms".entries
            WHERE queue = _queue AND state = 1 AND grp IS NULL AND (expires IS NULL OR expires > _now)
                AND _keeps_order AND NOT EXISTS (SELECT FROM rivals WHERE is_open AND selector IS NULL)
            ORDER BY rank, id LIMIT 64) AS failed
        UNION ALL
        SELECT 2, * FROM ready
        UNION ALL
        SELECT 3, * FROM "jms".turns(_queue, _last_group)
        WHERE _last_group IS NOT NULL AND (expires IS NULL OR expires > _now) AND EXISTS (SELECT FROM ready)
    ), fitting AS (
        SELECT *, CASE WHEN grp IS NOT NULL THEN ARRAY(
            SELECT consumer FROM "jms".owners WHERE queue = _queue AND bucket = grp % 4096 ORDER BY number) END AS owners
        FROM (SELECT *, sum(size) OVER (PARTITION BY kind ORDER BY rank, id) - size AS before FROM listed) AS summed
        WHERE before < 4194304
    )
    SELECT 0, to_jsonb(facts) || jsonb_build_object(
            'found', (SELECT count(*) FROM ready),
            'rivals', (SELECT coalesce(jsonb_agg(jsonb_build_array(id, is_open, encode(selector, 'hex'))), '[]') FROM rivals),
            -- It changes whenever a message that was passed over for its group may have become free.
            'holdups', CASE WHEN has_groups THEN (SELECT coalesce(sum(id), 0) FROM rivals)
                || ' ' || (SELECT coalesce(sum(id + due), 0) FROM "jms".entries WHERE queue = _queue AND state = 1) END),
        NULL::smallint, NULL::smallint, NULL::bigint, NULL::integer, NULL::integer, NULL::integer, NULL::integer,
        NULL::bigint[], NULL, NULL
    FROM facts
    UNION ALL
    -- One whose group is held up, or is another's, comes without its message.
    SELECT kind, NULL, state, rank, id, deliveries, failures, snoozes, grp, owners, destination, CASE
        WHEN grp IS NULL THEN message
        WHEN EXISTS (SELECT FROM rivals WHERE id = owners[1] AND selector IS NULL) THEN NULL
        WHEN NOT EXISTS (SELECT FROM "jms".entries AS failed
            WHERE queue = _queue AND failed.grp = fitting.grp AND failed.state = 1
                AND (failed.rank, failed.id) < (fitting.rank, fitting.id)
                AND (failed.expires IS NULL OR failed.expires > _now)) THEN message END
    FROM fitting
    ORDER BY 1, 4, 5;
END $$;
CREATE FUNCTION jms.outdated() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE 'another process has changed the same thing; try again' USING ERRCODE = 'JM001';
END $$;
CREATE FUNCTION jms.outlived(_topic uuid, _time bigint, _size bigint) RETURNS bigint
    LANGUAGE sql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
    SELECT greatest(0,
        CASE WHEN _time IS NOT NULL THEN coalesce(
            (SELECT id - 1 FROM "jms".retained WHERE topic = _topic AND arrived > "jms".clock() - _time ORDER BY id LIMIT 1),
            (SELECT max(id) FROM "jms".retained WHERE topic = _topic)) END,
        CASE WHEN _size IS NOT NULL THEN (
            SELECT id FROM (
                SELECT id, sum(size) OVER (ORDER BY id DESC) - size AS newer FROM "jms".retained
                WHERE topic = _topic ORDER BY id DESC) AS summed
            WHERE newer >= _size LIMIT 1) END)
$$;
CREATE FUNCTION jms.overflow(_queue uuid) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock("jms".lock_of(0), 0);
    UPDATE "jms".subscriptions SET fate = 'overflowed' WHERE queue = _queue AND fate IS NULL;
    DELETE FROM "jms".entries WHERE queue = _queue AND state <> 3;
END $$;
CREATE FUNCTION jms.promote(_queue uuid, _now bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _place tid;
BEGIN
    IF EXISTS (SELECT FROM "jms".entries WHERE queue = _queue AND due <= _now AND state < 6) THEN
        PERFORM pg_advisory_xact_lock("jms".lock_of(3), uuid_hash(_queue)), "jms".mark();
        FOR _place IN
            SELECT ctid FROM "jms".entries WHERE queue = _queue AND due <= _now AND state < 6
            ORDER BY due, id LIMIT 1000 FOR UPDATE SKIP LOCKED
        LOOP
            UPDATE "jms".entries SET due = NULL, delay_key = NULL, state = CASE state WHEN 5 THEN 2 ELSE 0 END,
                id = CASE state WHEN 5 THEN nextval('"jms".ids') ELSE id END
            WHERE ctid = _place;
        END LOOP;
    END IF;
END $$;
CREATE FUNCTION jms.put(_copies jsonb, _messages text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO "jms".entries
        (queue, state, rank, size, id, since, due, expires, grp, is_volatile, delay_key, sender, destination, message)
    SELECT queue, state, rank, octet_length(line), coalesce(id, nextval('"jms".ids')), since, due, expires, grp,
        is_volatile IS TRUE, delay_key, sender, destination, line
    FROM (
        SELECT *, unnest(_messages[message:last]) AS line FROM jsonb_to_recordset(_copies) AS runs (
            queue uuid, state smallint, rank smallint, id bigint, since bigint, due bigint, expires bigint,
            grp integer, is_volatile boolean, delay_key uuid, sender uuid, destination text,
            message integer, last integer)) AS copies;
END $$;
CREATE FUNCTION jms.reap(_given_up integer) RETURNS SETOF uuid
    LANGUAGE plpgsql
    SET lock_timeout TO '500ms'
    AS $$
DECLARE
    _process integer;
    _queues uuid[];
BEGIN
    FOR _process IN
        SELECT id FROM "jms".processes JOIN "jms".leases ON process = id
        WHERE id = _given_up OR until < "jms".clock()
            OR CASE WHEN keeps_lock THEN pg_try_advisory_xact_lock_shared("jms".lock_of(2), id) END
        ORDER BY id
    LOOP
        BEGIN
            PERFORM pg_advisory_xact_lock("jms".lock_of(1), _process), "jms".commit_durably();
            _queues := ARRAY(SELECT "jms".disconnect(id) FROM "jms".connections WHERE process = _process);
            DELETE FROM "jms".processes WHERE id = _process;
            RETURN QUERY SELECT unnest(_queues);
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM "jms".cut_off(_process);
        END;
    END LOOP;
END $$;
CREATE FUNCTION jms.register(_lease bigint, _keeps_lock boolean) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    _process integer;
BEGIN
    INSERT INTO "jms".processes (started, keeps_lock) VALUES ("jms".clock(), _keeps_lock) RETURNING id INTO _process;
    INSERT INTO "jms".leases VALUES (_process, "jms".clock() + _lease);
    IF _keeps_lock THEN
        PERFORM pg_advisory_lock("jms".lock_of(2), _process);
    END IF;
    PERFORM pg_notify(translate('"jms".', '".', ''), _process::text), "jms".commit_durably();
    RETURN _process;
END $$;
CREATE FUNCTION jms.remember(_key uuid, _first numeric, _last numeric, _until bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE "jms".seen SET last = _last, until = _until WHERE key = _key AND last = _first - 1
        AND NOT EXISTS (SELECT FROM "jms".seen WHERE key = _key AND last >= _first);
    IF FOUND THEN
        RETURN true;
    END IF;
    PERFORM pg_advisory_xact_lock("jms".lock_of(4), uuid_hash(_key));
    IF (SELECT first FROM "jms".seen WHERE key = _key AND last >= _first ORDER BY last LIMIT 1) <= _last THEN
        RETURN false;
    END IF;
    INSERT INTO "jms".seen VALUES (_key, _first, _last, _until);
    RETURN true;
END $$;
CREATE FUNCTION jms.remove(_entries jsonb) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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
        DELETE FROM "jms".entries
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
CREATE FUNCTION jms.renew(_process integer, _lease bigint) RETURNS TABLE(now bigint, is_alone boolean, version bigint, evicted bigint[])
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM set_config('synchronous_commit', 'off', true);
    RETURN QUERY UPDATE "jms".leases SET until = "jms".clock() + _lease WHERE process = _process
    RETURNING "jms".clock(), NOT EXISTS (SELECT FROM "jms".processes WHERE id <> _process),
        (SELECT settings_version FROM "jms".store),
        ARRAY(SELECT id FROM "jms".connections WHERE process = _process AND is_evicted);
END $$;
CREATE TABLE jms.retained (
    topic uuid NOT NULL,
    id bigint NOT NULL,
    arrived bigint NOT NULL,
    size integer NOT NULL,
    key uuid NOT NULL,
    message_id uuid NOT NULL,
    sender uuid,
    destination text NOT NULL,
    message text NOT NULL
);
CREATE FUNCTION jms.replay(_topics uuid[], _after bigint, _to bigint, _is_last boolean) RETURNS SETOF jms.retained
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
    SELECT topic, id, arrived, size, key, message_id, sender, destination, message FROM (
        SELECT one.*, sum(size) OVER (ORDER BY id) - size AS before
        FROM unnest(_topics) AS wanted (topic), LATERAL (
            SELECT * FROM "jms".retained AS kept WHERE topic = wanted.topic AND id > _after AND id <= _to
                AND NOT (_is_last AND EXISTS (
                    SELECT FROM "jms".retained WHERE topic = kept.topic AND key = kept.key AND id > kept.id AND id <= _to))
            ORDER BY id LIMIT 1000) AS one
        ORDER BY id LIMIT 1000) AS summed
    WHERE before < 4194304
$$;
CREATE FUNCTION jms.retaining() RETURNS TABLE(topic uuid, destination text)
    LANGUAGE sql STABLE
    AS $$
    WITH RECURSIVE topics AS (
        (SELECT topic, destination FROM "jms".retained ORDER BY topic LIMIT 1)
        UNION ALL
        SELECT next.* FROM topics, LATERAL (
            SELECT topic, destination FROM "jms".retained WHERE topic > topics.topic ORDER BY topic LIMIT 1) AS next)
    SELECT * FROM topics
$$;
CREATE SEQUENCE jms.numbers
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE jms.subscriptions (
    queue uuid DEFAULT gen_random_uuid() NOT NULL,
    number bigint DEFAULT nextval('jms.numbers'::regclass) NOT NULL,
    topic uuid NOT NULL,
    destination text NOT NULL,
    is_pattern boolean NOT NULL,
    is_durable boolean NOT NULL,
    is_shared boolean NOT NULL,
    name_key uuid,
    name text,
    client_id text,
    selector bytea,
    no_local uuid,
    replay_from bigint,
    replay_to bigint,
    replays_last boolean DEFAULT false NOT NULL,
    fate text
);
CREATE FUNCTION jms.routes(_topic uuid, _has_patterns boolean) RETURNS SETOF jms.subscriptions
    LANGUAGE sql STABLE
    AS $$
    SELECT * FROM "jms".subscriptions WHERE topic = _topic AND NOT is_pattern AND fate IS NULL
    UNION ALL
    SELECT * FROM "jms".subscriptions WHERE _has_patterns AND is_pattern AND fate IS NULL
$$;
CREATE FUNCTION jms.send(destination text, body text, properties jsonb DEFAULT '{}'::jsonb, priority integer DEFAULT 4, delay interval DEFAULT NULL::interval, time_to_live interval DEFAULT NULL::interval, correlation_id text DEFAULT NULL::text, type text DEFAULT NULL::text, dedup_key text DEFAULT NULL::text, dedup_window interval DEFAULT '1 day'::interval) RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    _is_topic boolean := destination ~* '^topic:';
    _name text := regexp_replace(destination, '^(queue|topic):(//)?', '', 'i');
    _destination text := CASE WHEN _is_topic THEN 'topic:' ELSE 'queue:' END
        || CASE WHEN _name LIKE '//%' THEN '//' ELSE '' END || _name;
    _queue uuid := "jms".key_of(_destination);
    _id text := 'ID:' || replace(gen_random_uuid()::text, '-', '') || '-0';
    _now bigint := "jms".clock();
    _due bigint := _now + ceil(date_part('epoch', coalesce(delay, '0')) * 1000);
    _expires bigint := _now + nullif(ceil(date_part('epoch', time_to_live) * 1000), 0);
    _size bigint := coalesce(octet_length(body), 0) + coalesce(octet_length(properties::text), 0)
        + coalesce(octet_length(correlation_id), 0) + coalesce(octet_length(type), 0);
    _problem text;
BEGIN
    properties := coalesce(properties, '{}');
    _problem := CASE
        WHEN destination IS NULL OR _name = '' THEN 'the destination is empty; write queue:NAME or topic:NAME'
        WHEN destination ~* '^temp-(queue|topic):' THEN 'the destination is temporary; name a queue or a topic'
        WHEN _name ~ E'[\\u0001-\\u001f\\u007f-\\u009f]|^[ \\u00a0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000]|[ \\u00a0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000]$'
            THEN 'the destination has a control character, or a blank at one end; remove it'
        WHEN octet_length(_name) > 255 THEN 'the destination is longer than 255 bytes; shorten it'
        WHEN _is_topic AND _name ~ E'(^|\\.)[*>]?(\\.|$)'
            THEN 'the topic has an empty level or a wildcard; name one topic, with one dot between levels'
        WHEN priority IS NULL OR priority NOT BETWEEN 0 AND 9 THEN 'the priority is out of range; use 0 to 9'
        WHEN _due < _now OR _expires < _now THEN 'the delay or the time to live is negative'
        WHEN _expires <= _due THEN 'the message would expire before it is due; make the time to live longer than the delay'
        WHEN dedup_key IS NOT NULL AND (dedup_window > '0') IS NOT TRUE THEN 'the dedup_window is not positive'
        WHEN _size > 16777216 THEN 'the message is larger than 16 MiB; split it'
        WHEN jsonb_typeof(properties) <> 'object' THEN 'the properties are not an object, such as {"region": "eu"}'
    END;
    IF _problem IS NULL AND properties <> '{}' THEN
        SELECT CASE WHEN count(*) > 1024 THEN 'there are more than 1,024 properties'
            ELSE min('the property ' || to_json(left(key, 60)) || CASE
                WHEN key !~ '^[[:alpha:]_$][[:alnum:]_$]*$' OR octet_length(key) > 255
                    OR upper(key) = ANY ('{"NULL",TRUE,FALSE,NOT,AND,OR,BETWEEN,LIKE,IN,IS,ESCAPE}')
                    THEN ' has no name that a selector could use; use letters, digits and _'
                WHEN key = 'JMSXGroupID' THEN CASE WHEN jsonb_typeof(value) <> 'string' THEN ' is not a string' END
                WHEN key LIKE 'JMS%' THEN ' begins with JMS, which is reserved; rename it'
                WHEN jsonb_typeof(value) IN ('object', 'array') THEN ' is not a string, a number or a boolean'
                WHEN jsonb_typeof(value) = 'number' THEN CASE WHEN NOT CASE scale(value::numeric)
                    WHEN 0 THEN value::numeric BETWEEN -9223372036854775808 AND 9223372036854775807
                    ELSE abs(value::numeric) < 1e308 END THEN ' is too large a number; send it as a string' END
            END) END
        INTO _problem FROM jsonb_each(jsonb_strip_nulls(properties));
    END IF;
    IF _problem IS NOT NULL THEN
        RAISE '%', _problem USING ERRCODE = 'invalid_parameter_value';
    END IF;
    IF dedup_key IS NOT NULL THEN
        IF NOT "jms".is_new(jsonb_build_object(
            'key', "jms".key_of(_destination || E'\n' || dedup_key),
            'window', ceil(date_part('epoch', dedup_window) * 1000)::bigint))
        THEN
            RETURN NULL;
        END IF;
    END IF;
    PERFORM "jms".mark();
    INSERT INTO "jms".entries (queue, state, rank, size, id, since, due, expires, grp, is_volatile, destination, message)
    VALUES (
        _queue, CASE WHEN _is_topic THEN 6 WHEN _due > _now THEN 5 ELSE 2 END, 9 - priority, _size + 128,
        nextval('"jms".ids'), _due, CASE WHEN _due > _now THEN _due WHEN _is_topic THEN 0 END, _expires,
        ('x' || left("jms".key_of(properties->>'JMSXGroupID')::text, 8))::bit(32)::integer & 2147483647,
        false, _destination,
        json_build_object('text', body, 'properties', jsonb_strip_nulls(properties), 'headers', json_build_object(
            'JMSMessageID', _id, 'JMSPriority', priority, 'JMSTimestamp', _now, 'JMSDeliveryTime', _due,
            'JMSExpiration', coalesce(_expires, 0), 'JMSCorrelationID', correlation_id, 'JMSType', type)));
    PERFORM "jms".wake(CASE WHEN _is_topic THEN '00000000-0000-0000-0000-000000000000' ELSE _queue END);
    RETURN _id;
END $_$;
CREATE FUNCTION jms.shrink(_table regclass) RETURNS void
    LANGUAGE plpgsql
    SET lock_timeout TO '100ms'
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    AS $$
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
CREATE FUNCTION jms.standing(_queue uuid, _home uuid, _keeps_order boolean, _now bigint) RETURNS TABLE(is_paused boolean, is_plain boolean, has_returns boolean, fate text, has_backoff boolean, next_due bigint)
    LANGUAGE sql STABLE
    AS $$
    SELECT
        EXISTS (SELECT FROM "jms".pauses WHERE key = _home),
        NOT EXISTS (SELECT FROM "jms".entries WHERE queue = _queue AND due <= _now AND state < 6)
            AND NOT EXISTS (SELECT FROM "jms".entries
                WHERE queue = _queue AND (grp IS NOT NULL OR size > 65536 OR state = 0 AND failures > 0) AND state < 3)
            AND (NOT _keeps_order OR NOT EXISTS (SELECT FROM "jms".entries WHERE queue = _queue AND state = 1)
                OR EXISTS (SELECT FROM "jms".consumers WHERE queue = _queue AND is_open AND selector IS NULL OFFSET 1)),
        EXISTS (SELECT FROM "jms".entries WHERE queue = _queue AND state = 0),
        (SELECT fate FROM "jms".subscriptions WHERE queue = _queue),
        EXISTS (SELECT FROM "jms".entries WHERE queue = _queue AND state = 1),
        (SELECT min(due) FROM "jms".entries WHERE queue = _queue AND due IS NOT NULL AND state < 6)
$$;
CREATE FUNCTION jms.stats(_from uuid) RETURNS TABLE(key uuid, stats jsonb)
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
    WITH RECURSIVE filled AS (
        (SELECT queue, destination FROM "jms".entries WHERE queue >= _from ORDER BY queue LIMIT 1)
        UNION ALL
        SELECT next.* FROM filled, LATERAL (
            SELECT queue, destination FROM "jms".entries WHERE queue > filled.queue ORDER BY queue LIMIT 1) AS next
    ), listed AS (
        SELECT queue, min(destination) AS destination FROM (
            (SELECT * FROM filled LIMIT 1000)
            UNION ALL SELECT queue, destination FROM "jms".consumers
            UNION ALL SELECT queue, destination FROM "jms".subscriptions
            UNION ALL SELECT * FROM "jms".retaining()
            UNION ALL SELECT * FROM "jms".pauses
                WHERE NOT EXISTS (SELECT FROM "jms".subscriptions WHERE topic = key AND fate IS NULL)
        ) AS known WHERE queue >= _from GROUP BY queue ORDER BY queue LIMIT 1000
    )
    SELECT listed.queue, to_jsonb(counts) - 'holders' || to_jsonb(kept) || jsonb_build_object(
        'destination', coalesce(sub.destination, listed.destination),
        'subscription', CASE WHEN sub.queue IS NOT NULL
            THEN to_jsonb(sub) || jsonb_build_object('selector', encode(sub.selector, 'hex')) END,
        'is_paused', EXISTS (SELECT FROM "jms".pauses WHERE key = coalesce(sub.topic, listed.queue)),
        'departed', coalesce((SELECT count FROM "jms".departures WHERE queue = listed.queue), 0),
        'last_error', (SELECT error FROM "jms".entries
            WHERE queue = listed.queue AND due = next_attempt AND state IN (1, 4) AND state < 6 ORDER BY id LIMIT 1),
        'consumers', ARRAY(
            SELECT jsonb_build_array(label, encode(consumers.selector, 'hex'), cardinality(array_positions(holders, consumers.id)))
            FROM "jms".consumers JOIN "jms".connections ON connections.id = connection
            WHERE queue = listed.queue ORDER BY consumers.id))
    FROM listed LEFT JOIN "jms".subscriptions AS sub USING (queue),
    LATERAL (SELECT (date_part('epoch', now()) * 1000)::bigint AS now) AS clock,
    LATERAL (
        SELECT count(*) AS depth, coalesce(sum(size), 0) AS bytes,
            coalesce(sum(size) FILTER (WHERE is_volatile), 0) AS volatile_bytes,
            count(*) FILTER (WHERE state >= 5 AND due > now) AS delayed,
            count(*) FILTER (WHERE state IN (1, 4) AND due > now) AS backing_off,
            min(due) FILTER (WHERE state IN (1, 4) AND due > now) AS next_attempt,
            min(since) FILTER (WHERE state < 5 OR due <= now) AS oldest,
            coalesce(array_agg(holder) FILTER (WHERE state = 3), '{}') AS holders
        FROM "jms".entries WHERE queue = listed.queue AND (expires IS NULL OR state = 3 OR expires > now)) AS counts,
    LATERAL (
        SELECT count(*) AS retained, coalesce(sum(size), 0) AS retained_bytes
        FROM "jms".retained WHERE topic = listed.queue) AS kept
    ORDER BY listed.queue
$$;
CREATE FUNCTION jms.subscribe(_process integer, _connection bigint, _wanted jsonb, _known uuid, _was_open boolean, _fate text) RETURNS TABLE(consumer bigint, its_queue uuid)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _new "jms".subscriptions := jsonb_populate_record(NULL::"jms".subscriptions, _wanted);
BEGIN
    PERFORM "jms".enter(_process);
    PERFORM pg_advisory_xact_lock("jms".lock_of(0), 0);
    its_queue := (SELECT queue FROM "jms".subscriptions WHERE name_key = _new.name_key AND fate IS NULL);
    IF its_queue IS DISTINCT FROM _known
        OR (NOT _was_open AND EXISTS (SELECT FROM "jms".consumers WHERE queue = _known AND is_open))
    THEN
        PERFORM "jms".outdated();
    END IF;
    IF _known IS NULL OR _fate IS NOT NULL THEN
        UPDATE "jms".subscriptions SET fate = _fate WHERE queue = _known;
        -- No publisher is under way, so each message is either in the past or is routed here.
        _new.replay_to := CASE WHEN _new.replay_from IS NOT NULL THEN "jms".last_id() END;
        _new.queue := gen_random_uuid();
        _new.number := nextval('"jms".numbers');
        INSERT INTO "jms".subscriptions SELECT _new.*;
        its_queue := _new.queue;
    END IF;
    INSERT INTO "jms".consumers (connection, queue, destination) VALUES (_connection, its_queue, _new.destination)
    RETURNING id INTO consumer;
    RETURN NEXT;
END $$;
CREATE FUNCTION jms.sweep() RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    _now bigint := "jms".clock();
    _queue uuid;
    _count bigint;
    _total bigint := 0;
BEGIN
    DELETE FROM "jms".entries WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM "jms".entries WHERE expires <= _now AND state <> 3 LIMIT 5000 FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS _total = ROW_COUNT;
    -- A stream is forgotten whole.
    DELETE FROM "jms".seen WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM "jms".seen AS one WHERE until <= _now
            AND NOT EXISTS (SELECT FROM "jms".seen WHERE key = one.key AND until > _now OFFSET 0)
        LIMIT 5000 FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS _count = ROW_COUNT;
    _total := _total + _count;
    FOR _queue IN SELECT queue FROM "jms".subscriptions WHERE fate IS NOT NULL ORDER BY number FOR UPDATE SKIP LOCKED LOOP
        DELETE FROM "jms".entries WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM "jms".entries WHERE queue = _queue AND state <> 3
                AND (SELECT fate FROM "jms".subscriptions WHERE queue = _queue) <> 'replaced'
            LIMIT 5000 FOR UPDATE SKIP LOCKED));
        GET DIAGNOSTICS _count = ROW_COUNT;
        _total := _total + _count + 1;
        DELETE FROM "jms".subscriptions WHERE queue = _queue
            AND NOT EXISTS (SELECT FROM "jms".consumers WHERE queue = _queue)
            AND NOT EXISTS (SELECT FROM "jms".entries WHERE queue = _queue);
        EXIT WHEN _total >= 5000;
    END LOOP;
    DELETE FROM "jms".meters WHERE queue = ANY (ARRAY(
        SELECT queue FROM "jms".meters WHERE next < (_now - 60000) * 1000 FOR UPDATE SKIP LOCKED));
    DELETE FROM "jms".departures WHERE queue = ANY (ARRAY(
        SELECT queue FROM "jms".departures WHERE noted < _now - 600000 FOR UPDATE SKIP LOCKED));
    RETURN _total >= 5000;
END $$;
CREATE FUNCTION jms.take(_step jsonb) RETURNS TABLE(its_id bigint, not_before bigint)
    LANGUAGE plpgsql
    AS $$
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
        PERFORM pg_advisory_xact_lock("jms".lock_of(3), uuid_hash(_queue));
    END IF;
    IF EXISTS (SELECT FROM "jms".pauses WHERE key = (_step->>'home')::uuid) THEN
        RETURN;
    END IF;
    IF _step ? 'max_in_flight' THEN
        _room := least(_room, (_step->>'max_in_flight')::bigint
            - (SELECT count(*) FROM "jms".entries WHERE queue = _queue AND state = 3));
    END IF;
    IF _spacing IS NOT NULL AND _room > 0 THEN
        _now := date_part('epoch', clock_timestamp()) * 1000000;
        -- A steady stream may make up for 10 ms that it has lost to round trips.
        _next := coalesce((SELECT next FROM "jms".meters WHERE queue = _queue AND next > _now - 10000), _now);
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
                FROM "jms".owners WHERE queue = _queue AND bucket = _one.grp % 4096 AND consumer <> _holder);
        END IF;
        UPDATE "jms".entries SET state = 3, holder = _holder, deliveries = deliveries + 1 WHERE ctid = (
            SELECT ctid FROM "jms".entries WHERE queue = _queue AND state = _one.state AND rank = _one.rank
                AND id = _one.id AND deliveries = _one.deliveries FOR UPDATE SKIP LOCKED);
        IF NOT FOUND THEN
            _skipped := _skipped || _one.grp;
            CONTINUE;
        END IF;
        IF _one.grp IS NOT NULL THEN
            INSERT INTO "jms".owners VALUES (_queue, _one.grp % 4096, _holder) ON CONFLICT DO NOTHING;
        END IF;
        its_id := _one.id;
        RETURN NEXT;
        _taken := _taken + 1;
        EXIT WHEN _taken = _room;
    END LOOP;
    IF _spacing IS NOT NULL AND _taken > 0 THEN
        INSERT INTO "jms".meters VALUES (_queue, _next + _taken * _spacing)
        ON CONFLICT (queue) DO UPDATE SET next = excluded.next;
    END IF;
END $$;
CREATE FUNCTION jms.turns(_queue uuid, _group integer) RETURNS SETOF jms.entries
    LANGUAGE sql STABLE
    AS $$
    WITH RECURSIVE groups (grp, place) AS (
        SELECT _group, 0
        UNION ALL
        SELECT (SELECT min(grp) FROM "jms".entries WHERE queue = _queue AND grp > groups.grp AND state < 3), place + 1
        FROM groups WHERE grp IS NOT NULL AND place < 16)
    SELECT head.* FROM groups, LATERAL (
        SELECT first.* FROM unnest('{0,2}'::smallint[]) AS states (state), LATERAL (
            SELECT * FROM "jms".entries
            WHERE queue = _queue AND grp = groups.grp AND state = states.state AND state < 3
            ORDER BY grp, state, rank, id LIMIT 1) AS first
        ORDER BY rank, id LIMIT 1) AS head
    WHERE place > 0
$$;
CREATE FUNCTION jms.unsubscribe(_process integer, _name_key uuid) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    _queue uuid;
BEGIN
    PERFORM "jms".enter(_process);
    PERFORM pg_advisory_xact_lock("jms".lock_of(0), 0);
    _queue := (SELECT queue FROM "jms".subscriptions WHERE name_key = _name_key AND fate IS NULL);
    IF _queue IS NULL THEN
        RETURN 'absent';
    ELSIF EXISTS (SELECT FROM "jms".consumers WHERE queue = _queue) THEN
        RETURN 'in use';
    END IF;
    UPDATE "jms".subscriptions SET fate = 'dropped' WHERE queue = _queue;
    RETURN NULL;
END $$;
CREATE FUNCTION jms.wake(_queue uuid) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF pg_try_advisory_xact_lock("jms".lock_of(5),
        hashtext((uuid_hash(_queue) & 63) || ' ' || floor(date_part('epoch', now()) * 100)))
    THEN
        PERFORM pg_notify(translate('"jms".', '".', ''), '0 ' || _queue);
    END IF;
END $$;
CREATE TABLE jms.connections (
    id bigint DEFAULT nextval('jms.numbers'::regclass) NOT NULL,
    process integer NOT NULL,
    client_key uuid,
    label text NOT NULL,
    is_evicted boolean DEFAULT false NOT NULL
);
CREATE TABLE jms.consumers (
    id bigint DEFAULT nextval('jms.numbers'::regclass) NOT NULL,
    connection bigint NOT NULL,
    queue uuid NOT NULL,
    is_open boolean DEFAULT true NOT NULL,
    destination text NOT NULL,
    selector bytea
);
CREATE UNLOGGED TABLE jms.departures (
    queue uuid NOT NULL,
    count bigint NOT NULL,
    noted bigint NOT NULL
)
WITH (fillfactor='20');
CREATE SEQUENCE jms.ids
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    MAXVALUE 281474976710655
    CACHE 1;
CREATE TABLE jms.leases (
    process integer NOT NULL,
    until bigint NOT NULL
)
WITH (fillfactor='20');
CREATE TABLE jms.meters (
    queue uuid NOT NULL,
    next bigint NOT NULL
)
WITH (fillfactor='20');
CREATE TABLE jms.owners (
    queue uuid NOT NULL,
    bucket integer NOT NULL,
    consumer bigint NOT NULL,
    number bigint DEFAULT nextval('jms.numbers'::regclass) NOT NULL
);
CREATE TABLE jms.pauses (
    key uuid NOT NULL,
    destination text NOT NULL
);
CREATE TABLE jms.processes (
    id integer NOT NULL,
    started bigint NOT NULL,
    keeps_lock boolean NOT NULL
);
ALTER TABLE jms.processes ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME jms.processes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
    CYCLE
);
CREATE TABLE jms.records (
    key bytea NOT NULL,
    value bytea NOT NULL
);
CREATE TABLE jms.schedules (
    name text NOT NULL COLLATE pg_catalog."C",
    every bigint,
    cron text,
    zone text,
    catch_up text NOT NULL,
    time_to_live bigint NOT NULL,
    origin uuid NOT NULL,
    next bigint NOT NULL,
    destination text NOT NULL,
    message text NOT NULL
);
CREATE TABLE jms.seen (
    key uuid NOT NULL,
    first numeric NOT NULL,
    last numeric NOT NULL,
    until bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='10000');
CREATE TABLE jms.store (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    format integer NOT NULL,
    settings text,
    settings_version bigint DEFAULT 0 NOT NULL
);
CREATE TABLE jms.temporaries (
    key uuid NOT NULL,
    connection bigint NOT NULL
);
INSERT INTO jms.entries VALUES ('8b6dce6a-8211-4371-a188-1cfe533bc7d7', 2, 5, 112, 1, 0, 1798781162515, NULL, NULL, 0, 0, 0, NULL, false, false, NULL, NULL, 'topic:news.eu', NULL, '{"text":"first","headers":{"JMSMessageID":"ID:25513b978569fa14ef8a546fe1f6b481-1","JMSTimestamp":1798781162515}}');
INSERT INTO jms.entries VALUES ('8b6dce6a-8211-4371-a188-1cfe533bc7d7', 2, 5, 113, 2, 0, 1798781162515, NULL, NULL, 0, 0, 0, NULL, false, false, NULL, NULL, 'topic:news.eu', NULL, '{"text":"second","headers":{"JMSMessageID":"ID:25513b978569fa14ef8a546fe1f6b481-2","JMSTimestamp":1798781162515}}');
INSERT INTO jms.entries VALUES ('cac45b06-ef33-8342-ba30-4334b8550d28', 2, 5, 112, 7, 0, 1798781162530, NULL, NULL, 0, 0, 0, NULL, false, false, NULL, NULL, 'queue:work', NULL, '{"text":"fresh","headers":{"JMSMessageID":"ID:25513b978569fa14ef8a546fe1f6b481-5","JMSTimestamp":1798781162530}}');
INSERT INTO jms.entries VALUES ('5841e49d-a96d-8d7a-0fc0-3283164799df', 2, 5, 251, 8, 0, 1798781162526, NULL, NULL, 0, 0, 0, NULL, false, false, NULL, NULL, 'queue:DLQ.work', NULL, '{"text":"refused","headers":{"JMSMessageID":"ID:25513b978569fa14ef8a546fe1f6b481-3","JMSTimestamp":1798781162526},"properties":{"JMS_DeadLetterDeliveries":{"type":"int","value":1},"JMS_DeadLetterOrigin":"queue:work","JMS_DeadLetterReason":"no stock"}}');
INSERT INTO jms.entries VALUES ('cac45b06-ef33-8342-ba30-4334b8550d28', 4, 5, 114, 6, 0, 1798781162530, 17566781162576, NULL, 1, 0, 1, NULL, false, false, NULL, NULL, 'queue:work', NULL, '{"text":"snoozed","headers":{"JMSMessageID":"ID:25513b978569fa14ef8a546fe1f6b481-4","JMSTimestamp":1798781162530}}');
INSERT INTO jms.entries VALUES ('ff2716d7-a91e-bac6-3f71-b6af1ab56af4', 2, 5, 199, 9, 0, 1798781162578, NULL, NULL, 0, 0, 0, 1292544389, false, false, NULL, NULL, 'queue:held', NULL, '{"bytes":"AP8=","headers":{"JMSMessageID":"ID:25513b978569fa14ef8a546fe1f6b481-6","JMSTimestamp":1798781162578,"JMSCorrelationID":"c"},"properties":{"JMSXGroupID":"g","n":{"type":"short","value":3}}}');
INSERT INTO jms.entries VALUES ('ff2716d7-a91e-bac6-3f71-b6af1ab56af4', 5, 5, 167, 10, 0, 17566781162587, 17566781162587, NULL, 0, 0, 0, NULL, false, false, '1c42ddc0-285b-9c25-135b-e3bf345e6a04', NULL, 'queue:held', NULL, '{"headers":{"JMSMessageID":"ID:25513b978569fa14ef8a546fe1f6b481-7","JMSTimestamp":1798781162587,"JMSDeliveryTime":17566781162587},"properties":{"JMS_DelayKey":"cart"}}');
INSERT INTO jms.pauses VALUES ('ff2716d7-a91e-bac6-3f71-b6af1ab56af4', 'queue:held');
INSERT INTO jms.records VALUES ('\x61', '\x31');
INSERT INTO jms.retained VALUES ('f24fc3d2-7222-71de-3f8f-4d2ca34a5e99', 3, 1798781162524, 112, '00000000-0000-0000-0000-000000000000', '28826e34-e8bb-cb6c-1b64-1a17c849b8dd', '23695aa8-2f04-e1f9-7153-2b20e3c0a99c', 'topic:news.eu', '{"text":"first","headers":{"JMSMessageID":"ID:25513b978569fa14ef8a546fe1f6b481-1","JMSTimestamp":1798781162515}}');
INSERT INTO jms.retained VALUES ('f24fc3d2-7222-71de-3f8f-4d2ca34a5e99', 4, 1798781162524, 113, '00000000-0000-0000-0000-000000000000', '7ad5e785-5bfa-854c-0bb7-f74fa64e2e5e', '23695aa8-2f04-e1f9-7153-2b20e3c0a99c', 'topic:news.eu', '{"text":"second","headers":{"JMSMessageID":"ID:25513b978569fa14ef8a546fe1f6b481-2","JMSTimestamp":1798781162515}}');
INSERT INTO jms.schedules VALUES ('rare', NULL, '0 2 29 2 *', 'Europe/Berlin', 'once', 0, 'a59e0a9a-e74b-8e9d-463a-3ed5fd596a19', 1835398800000, 'queue:reports', '{"text":"sales","headers":{"JMSMessageID":"ID:00000000000000000000000000000000-0","JMSTimestamp":0}}');
INSERT INTO jms.seen VALUES ('440b933e-b1cd-78f1-54cb-a3cc41990e63', 1, 2, 1798781762520);
INSERT INTO jms.seen VALUES ('3fcf8a2a-7b43-a096-c1f5-27c8ba7ce549', 1, 3, 1798781762535);
INSERT INTO jms.seen VALUES ('eb6a514b-dc51-9c82-fae1-c9739f9f04de', 0, 0, 17566781162580);
INSERT INTO jms.seen VALUES ('d12b5b1b-7f2c-d2b9-61a6-28ccd386d763', 1, 1, 1798781762588);
INSERT INTO jms.store VALUES ('0d42a742-0299-4034-a4bf-7e1830391e39', 1, 'max-total-memory-size=512MiB&cache-size=32MiB&max-memory-size=64MiB&overflow=block&send-timeout=30s&max-deliveries=10&backoff=100ms&max-backoff=10s&keep-order=true&retain-size=1MiB', 1);
INSERT INTO jms.subscriptions VALUES ('8b6dce6a-8211-4371-a188-1cfe533bc7d7', 2, 'c9e48c4b-8856-a1fa-2c77-4c71558e3fa1', 'topic:news.>', true, true, true, '03246e71-2dc8-e973-afae-ab45a0a83516', 'audit', NULL, '\x4a4d535072696f72697479203d2034', NULL, NULL, NULL, false, NULL);
SELECT pg_catalog.setval('jms.ids', 10, true);
SELECT pg_catalog.setval('jms.numbers', 4, true);
SELECT pg_catalog.setval('jms.processes_id_seq', 1, true);
ALTER TABLE ONLY jms.connections
    ADD CONSTRAINT connections_client_key_key UNIQUE (client_key);
ALTER TABLE ONLY jms.connections
    ADD CONSTRAINT connections_pkey PRIMARY KEY (id);
ALTER TABLE ONLY jms.consumers
    ADD CONSTRAINT consumers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY jms.departures
    ADD CONSTRAINT departures_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY jms.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (queue, state, rank, id);
ALTER TABLE ONLY jms.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (process);
ALTER TABLE ONLY jms.meters
    ADD CONSTRAINT meters_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY jms.owners
    ADD CONSTRAINT owners_pkey PRIMARY KEY (queue, bucket, consumer);
ALTER TABLE ONLY jms.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (key);
ALTER TABLE ONLY jms.processes
    ADD CONSTRAINT processes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY jms.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (key);
ALTER TABLE ONLY jms.retained
    ADD CONSTRAINT retained_pkey PRIMARY KEY (topic, id);
ALTER TABLE ONLY jms.schedules
    ADD CONSTRAINT schedules_pkey PRIMARY KEY (name);
ALTER TABLE ONLY jms.seen
    ADD CONSTRAINT seen_pkey PRIMARY KEY (key, last);
ALTER TABLE ONLY jms.store
    ADD CONSTRAINT store_pkey PRIMARY KEY (id);
ALTER TABLE ONLY jms.subscriptions
    ADD CONSTRAINT subscriptions_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY jms.temporaries
    ADD CONSTRAINT temporaries_pkey PRIMARY KEY (key);
CREATE INDEX connections_processes ON jms.connections USING btree (process);
CREATE INDEX consumers_connections ON jms.consumers USING btree (connection);
CREATE INDEX consumers_queues ON jms.consumers USING btree (queue);
CREATE INDEX entries_due ON jms.entries USING btree (queue, due, id) WHERE ((due IS NOT NULL) AND (state < 6));
CREATE INDEX entries_expiry ON jms.entries USING btree (expires) WHERE ((expires IS NOT NULL) AND (state <> 3));
CREATE UNIQUE INDEX entries_keyed ON jms.entries USING btree (queue, delay_key) WHERE (delay_key IS NOT NULL);
CREATE INDEX entries_special ON jms.entries USING btree (queue, grp, state, rank, id) WHERE (((grp IS NOT NULL) OR (size > 65536) OR ((state = 0) AND (failures > 0))) AND (state < 3));
CREATE INDEX entries_unrouted ON jms.entries USING btree (due, id) WHERE (state = 6);
CREATE INDEX owners_consumers ON jms.owners USING btree (consumer);
CREATE INDEX retained_keys ON jms.retained USING btree (topic, key, id);
CREATE INDEX schedules_next ON jms.schedules USING btree (next);
CREATE INDEX seen_until ON jms.seen USING btree (until);
CREATE INDEX subscriptions_ended ON jms.subscriptions USING btree (number) WHERE (fate IS NOT NULL);
CREATE UNIQUE INDEX subscriptions_named ON jms.subscriptions USING btree (name_key) WHERE (fate IS NULL);
CREATE INDEX subscriptions_patterns ON jms.subscriptions USING btree (number) WHERE (is_pattern AND (fate IS NULL));
CREATE INDEX subscriptions_topics ON jms.subscriptions USING btree (topic) WHERE (fate IS NULL);
CREATE INDEX temporaries_connections ON jms.temporaries USING btree (connection);
ALTER TABLE ONLY jms.leases
    ADD CONSTRAINT leases_process_fkey FOREIGN KEY (process) REFERENCES jms.processes(id) ON DELETE CASCADE;
ALTER TABLE ONLY jms.owners
    ADD CONSTRAINT owners_consumer_fkey FOREIGN KEY (consumer) REFERENCES jms.consumers(id) ON DELETE CASCADE;
REVOKE ALL ON FUNCTION jms.send(destination text, body text, properties jsonb, priority integer, delay interval, time_to_live interval, correlation_id text, type text, dedup_key text, dedup_window interval) FROM PUBLIC;
