-- One round trip for all that a connection has to do: its steps are carried out in order, and commit
-- together. With no process, they are part of an application's own transaction.
CREATE FUNCTION jms.exchange(_process integer, _version bigint, _steps jsonb, _messages text[])
RETURNS TABLE (
    step integer, outcome text, number bigint, rank smallint, id bigint, deliveries integer, snoozes integer,
    destination text, message text
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    _step jsonb;
    _holders bigint[];
    _count bigint;
    _now bigint;
    _standing record;
BEGIN
    IF _process IS NOT NULL THEN
        IF jms.enter(_process) <> _version THEN
            PERFORM jms.outdated();
        END IF;
    END IF;
    FOR _at IN 0 .. jsonb_array_length(_steps) - 1 LOOP
        _step := _steps->_at;
        outcome := NULL;
        CASE _step->>'do'
        WHEN 'claim' THEN
            _holders := _step->>'holders';
            RETURN QUERY SELECT _at, NULL::text, * FROM jms.claim((_step->>'queue')::uuid, (_step->>'home')::uuid,
                (_step->'keeps_order')::boolean, (_step->'floor')::bigint, _holders);
            GET DIAGNOSTICS _count = ROW_COUNT;
            IF _count < cardinality(_holders) THEN
                _now := jms.clock();
                SELECT * INTO _standing FROM jms.standing((_step->>'queue')::uuid, (_step->>'home')::uuid,
                    (_step->'keeps_order')::boolean, _now);
                IF _count = 0 AND _standing.is_plain AND _standing.has_returns AND NOT _standing.is_paused THEN
                    -- A batch takes returned and fresh messages together, which needs a search.
                    IF (_step->'are_single')::boolean THEN
                        RETURN QUERY SELECT _at, NULL::text, *
                        FROM jms.claim_returned((_step->>'queue')::uuid, (_step->'floor')::bigint, _holders);
                        GET DIAGNOSTICS _count = ROW_COUNT;
                    END IF;
                    _standing.is_plain := _count > 0;
                END IF;
                outcome := to_json(_standing);
            END IF;
        WHEN 'acknowledge' THEN
            IF NOT jms.remove(_step->'entries') THEN
                RAISE 'the consumer has lost its claim to the message, which was given to another'
                    USING ERRCODE = CASE WHEN _process IS NULL THEN 'JM004' ELSE 'JM002' END;
            END IF;
        WHEN 'send' THEN
            outcome := jms.deliver(_step, _messages);
        WHEN 'number' THEN
            IF NOT jms.is_new(_step) THEN
                RAISE 'some of these sends are repeats' USING ERRCODE = 'JM004';
            END IF;
        WHEN 'take' THEN
            RETURN QUERY SELECT _at, NULL, not_before, NULL::smallint, its_id, NULL::integer, NULL::integer, NULL, NULL
            FROM jms.take(_step);
        WHEN 'give_back' THEN
            PERFORM jms.give_back(_step->'entries');
        WHEN 'hold_routes' THEN
            PERFORM jms.hold_routes(_step);
        WHEN 'remove' THEN
            IF NOT jms.remove(_step->'entries') THEN
                PERFORM jms.outdated();
            END IF;
        WHEN 'drop_oldest' THEN
            PERFORM jms.drop_oldest(_step);
        WHEN 'cancel' THEN
            IF NOT jms.cancel((_step->>'queue')::uuid, (_step->>'key')::uuid) THEN
                outcome := 'absent';
                IF _step ? 'refusal' THEN
                    RAISE '%', _step->>'refusal' USING ERRCODE = 'JM004';
                END IF;
            END IF;
        WHEN 'records' THEN
            DELETE FROM jms.records
            WHERE key = ANY (ARRAY(SELECT decode(key, 'hex') FROM jsonb_each_text(_step->'values') WHERE value IS NULL));
            INSERT INTO jms.records
            SELECT decode(key, 'hex'), decode(value, 'hex') FROM jsonb_each_text(_step->'values') WHERE value IS NOT NULL
            ON CONFLICT (key) DO UPDATE SET value = excluded.value;
        WHEN 'put_schedule' THEN
            INSERT INTO jms.schedules AS old SELECT * FROM jsonb_populate_record(NULL::jms.schedules, _step)
            ON CONFLICT (name) DO UPDATE SET
                (every, cron, zone, catch_up, time_to_live, destination, message) = (excluded.every, excluded.cron,
                    excluded.zone, excluded.catch_up, excluded.time_to_live, excluded.destination, excluded.message),
                (origin, next) = (SELECT CASE WHEN is_same THEN old.origin ELSE excluded.origin END,
                        CASE WHEN is_same THEN old.next ELSE excluded.next END
                    FROM (SELECT (old.every, old.cron, old.zone)
                        IS NOT DISTINCT FROM (excluded.every, excluded.cron, excluded.zone) AS is_same) AS terms);
        WHEN 'remove_schedule' THEN
            DELETE FROM jms.schedules WHERE name = _step->>'name';
            outcome := CASE WHEN NOT FOUND THEN 'absent' END;
        WHEN 'advance_schedule' THEN
            UPDATE jms.schedules SET next = (_step->'to')::bigint
            WHERE name = _step->>'name' AND next = (_step->'from')::bigint AND origin = (_step->>'origin')::uuid;
            IF NOT FOUND THEN
                PERFORM jms.outdated();
            END IF;
        WHEN 'advance_replay' THEN
            UPDATE jms.subscriptions SET replay_from = (_step->>'to')::bigint,
                replay_to = CASE WHEN _step ? 'to' THEN replay_to END
            WHERE queue = (_step->>'queue')::uuid AND replay_from = (_step->'from')::bigint;
            IF NOT FOUND THEN
                PERFORM jms.outdated();
            END IF;
        WHEN 'join' THEN
            IF NOT EXISTS (SELECT FROM jms.store WHERE id = (_step->>'store')::uuid) THEN
                RAISE 'this transaction is in another database than the connection''s; give both the same one'
                    USING ERRCODE = 'JM004';
            END IF;
            IF (_step->'commits_next')::boolean THEN
                -- A process that froze before its commit would keep its messages from everyone.
                PERFORM set_config('idle_in_transaction_session_timeout', '10s', true), jms.commit_durably();
            END IF;
        WHEN 'hurry' THEN
            PERFORM set_config('lock_timeout', '1ms', true) WHERE _process IS NOT NULL;
        WHEN 'wake' THEN
            PERFORM jms.wake((_step->>'queue')::uuid);
        END CASE;
        IF outcome IS NOT NULL THEN
            step := _at;
            RETURN NEXT;
        END IF;
    END LOOP;
END $$;
