-- Putting messages in.

-- The subscriptions that may match a topic.
CREATE FUNCTION jms.routes(_topic uuid, _has_patterns boolean) RETURNS SETOF jms.subscriptions
LANGUAGE sql STABLE AS $$
    SELECT * FROM jms.subscriptions WHERE topic = _topic AND NOT is_pattern AND fate IS NULL
    UNION ALL
    SELECT * FROM jms.subscriptions WHERE _has_patterns AND is_pattern AND fate IS NULL
$$;

-- Keeps a destination as the caller knows it until the commit. Numbers only rise, so their count
-- and the highest of them tell one set of subscriptions from another.
CREATE FUNCTION jms.hold_routes(_step jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _key uuid := _step->>'key';
    _is_temporary boolean := _step->>'destination' LIKE 'temp-%';
BEGIN
    PERFORM pg_advisory_xact_lock_shared(jms.lock_of(0), 0);
    IF _is_temporary THEN
        IF NOT EXISTS (SELECT FROM jms.temporaries WHERE key = _key) THEN
            RAISE '% does not exist; it was deleted, or its connection has closed',
                _step->>'destination' USING ERRCODE = 'JM003';
        END IF;
    END IF;
    IF _step ? 'count' THEN
        PERFORM jms.outdated() FROM jms.routes(_key, NOT _is_temporary)
        HAVING (count(*), coalesce(max(number), 0)) <> ((_step->>'count')::bigint, (_step->>'newest')::bigint);
    END IF;
END $$;

-- Remembers a range of a stream's numbers. False if any of them has been seen.
CREATE FUNCTION jms.remember(_key uuid, _first numeric, _last numeric, _until bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE jms.seen SET last = _last, until = _until WHERE key = _key AND last = _first - 1
        AND NOT EXISTS (SELECT FROM jms.seen WHERE key = _key AND last >= _first);
    IF FOUND THEN
        RETURN true;
    END IF;
    PERFORM pg_advisory_xact_lock(jms.lock_of(4), uuid_hash(_key));
    IF (SELECT first FROM jms.seen WHERE key = _key AND last >= _first ORDER BY last LIMIT 1) <= _last THEN
        RETURN false;
    END IF;
    INSERT INTO jms.seen VALUES (_key, _first, _last, _until);
    RETURN true;
END $$;

CREATE FUNCTION jms.is_new(_seen jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _now bigint := jms.clock();
    _until bigint := _now + (_seen->>'window')::bigint;
BEGIN
    IF _seen ? 'first' THEN
        RETURN jms.remember((_seen->>'key')::uuid, (_seen->'first')::numeric, (_seen->'last')::numeric, _until);
    END IF;
    INSERT INTO jms.seen AS old VALUES ((_seen->>'key')::uuid, 0, 0, _until)
    ON CONFLICT (key, last) DO UPDATE SET until = _until WHERE old.until <= _now;
    RETURN FOUND;
END $$;

-- Deletes the message that waits under a key. One that is due only gives its key up.
CREATE FUNCTION jms.cancel(_queue uuid, _key uuid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM jms.entries WHERE queue = _queue AND delay_key = _key AND due > jms.clock();
    IF FOUND THEN
        RETURN true;
    END IF;
    UPDATE jms.entries SET delay_key = NULL WHERE queue = _queue AND delay_key = _key;
    RETURN false;
END $$;

-- A copy that has an id is a retained message that is being replayed.
CREATE FUNCTION jms.put(_copies jsonb, _messages text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO jms.entries
        (queue, state, rank, size, id, since, due, expires, grp, is_volatile, delay_key, sender, destination, message)
    SELECT queue, state, rank, octet_length(line), coalesce(id, nextval('jms.ids')), since, due, expires, grp,
        is_volatile IS TRUE, delay_key, sender, destination, line
    FROM (
        SELECT *, unnest(_messages[message:last]) AS line FROM jsonb_to_recordset(_copies) AS runs (
            queue uuid, state smallint, rank smallint, id bigint, since bigint, due bigint, expires bigint,
            grp integer, is_volatile boolean, delay_key uuid, sender uuid, destination text,
            message integer, last integer)) AS copies;
END $$;

-- Gives 'duplicate', 'replaced' or nothing.
CREATE FUNCTION jms.deliver(_step jsonb, _messages text[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _outcome text;
BEGIN
    IF _step ? 'seen' THEN
        IF NOT jms.is_new(_step->'seen') THEN
            RETURN 'duplicate';
        END IF;
    END IF;
    PERFORM jms.mark();
    IF NOT _step ? 'replaces' THEN
        PERFORM jms.put(_step->'copies', _messages);
    ELSE
        -- Another transaction can take the key between the two statements.
        LOOP
            BEGIN
                _outcome := CASE WHEN jms.cancel((_step->'replaces'->>0)::uuid, (_step->'replaces'->>1)::uuid)
                    THEN 'replaced' END;
                PERFORM jms.put(_step->'copies', _messages);
                EXIT;
            EXCEPTION WHEN unique_violation THEN
                IF current_setting('transaction_isolation') <> 'read committed' THEN
                    RAISE 'another transaction has sent under the same delay key' USING ERRCODE = '40001';
                END IF;
            END;
        END LOOP;
    END IF;
    IF _step ? 'retained' THEN
        INSERT INTO jms.retained
        SELECT topic, nextval('jms.ids'), jms.clock(), octet_length(_messages[message]), key, message_id, sender,
            destination, _messages[message]
        FROM jsonb_to_recordset(_step->'retained') AS kept (
            topic uuid, key uuid, message_id uuid, sender uuid, destination text, message integer);
    END IF;
    RETURN _outcome;
END $$;

-- Discards a queue's oldest messages until it is within its bounds, but for its newest message.
CREATE FUNCTION jms.drop_oldest(_step jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM jms.entries WHERE state <> 3 AND ctid = ANY (ARRAY(
        SELECT ctid FROM (
            SELECT ctid, state, is_volatile, row_number() OVER newer AS place,
                coalesce(sum(size) FILTER (WHERE is_volatile) OVER newer, 0) AS volatile,
                coalesce(sum(size) FILTER (WHERE NOT is_volatile) OVER newer, 0) AS stored
            FROM jms.entries WHERE queue = (_step->>'queue')::uuid
            WINDOW newer AS (ORDER BY state = 3 DESC, id DESC ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW)
        ) AS counted
        WHERE place > 1 AND (place > (_step->>'messages')::numeric OR CASE WHEN is_volatile
            THEN volatile >= (_step->>'volatile')::numeric ELSE stored >= (_step->>'stored')::numeric END)));
END $$;

-- Wakes a queue's consumers at the commit. Transactions that notify commit one at a time, so only
-- one in each 10 ms does. Those who are woken look again soon, and so find the others' messages.
CREATE FUNCTION jms.wake(_queue uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pg_try_advisory_xact_lock(jms.lock_of(5),
        hashtext((uuid_hash(_queue) & 63) || ' ' || floor(date_part('epoch', now()) * 100)))
    THEN
        PERFORM pg_notify(translate('jms.', '".', ''), '0 ' || _queue);
    END IF;
END $$;

-- Sends a text message in the caller's transaction, and gives its id.
CREATE FUNCTION jms.send(
    destination text,
    body text,
    properties jsonb DEFAULT '{}',
    priority integer DEFAULT 4,
    delay interval DEFAULT NULL,
    time_to_live interval DEFAULT NULL,
    correlation_id text DEFAULT NULL,
    type text DEFAULT NULL,
    dedup_key text DEFAULT NULL,
    dedup_window interval DEFAULT '1 day'
) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _is_topic boolean := destination ~* '^topic:';
    _name text := regexp_replace(destination, '^(queue|topic):(//)?', '', 'i');
    _destination text := CASE WHEN _is_topic THEN 'topic:' ELSE 'queue:' END
        || CASE WHEN _name LIKE '//%' THEN '//' ELSE '' END || _name;
    _queue uuid := jms.key_of(_destination);
    _id text := 'ID:' || replace(gen_random_uuid()::text, '-', '') || '-0';
    _now bigint := jms.clock();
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
        IF NOT jms.is_new(jsonb_build_object(
            'key', jms.key_of(_destination || E'\n' || dedup_key),
            'window', ceil(date_part('epoch', dedup_window) * 1000)::bigint))
        THEN
            RETURN NULL;
        END IF;
    END IF;
    PERFORM jms.mark();
    INSERT INTO jms.entries (queue, state, rank, size, id, since, due, expires, grp, is_volatile, destination, message)
    VALUES (
        _queue, CASE WHEN _is_topic THEN 6 WHEN _due > _now THEN 5 ELSE 2 END, 9 - priority, _size + 128,
        nextval('jms.ids'), _due, CASE WHEN _due > _now THEN _due WHEN _is_topic THEN 0 END, _expires,
        ('x' || left(jms.key_of(properties->>'JMSXGroupID')::text, 8))::bit(32)::integer & 2147483647,
        false, _destination,
        json_build_object('text', body, 'properties', jsonb_strip_nulls(properties), 'headers', json_build_object(
            'JMSMessageID', _id, 'JMSPriority', priority, 'JMSTimestamp', _now, 'JMSDeliveryTime', _due,
            'JMSExpiration', coalesce(_expires, 0), 'JMSCorrelationID', correlation_id, 'JMSType', type)));
    PERFORM jms.wake(CASE WHEN _is_topic THEN '00000000-0000-0000-0000-000000000000' ELSE _queue END);
    RETURN _id;
END $$;
REVOKE ALL ON FUNCTION jms.send FROM PUBLIC;
