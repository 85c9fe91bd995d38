-- The clock, the locks, and the horizon.
--
-- Errors of our own have these codes:
--   JM001  what the caller had read has changed, so it reads again
--   JM002  the caller's process has been given up for dead
--   JM003  a temporary destination does not exist
--   JM004  the transaction cannot commit

CREATE FUNCTION jms.clock() RETURNS bigint LANGUAGE sql AS
$$ SELECT floor(date_part('epoch', clock_timestamp()) * 1000)::bigint $$;

CREATE FUNCTION jms.key_of(_name text) RETURNS uuid LANGUAGE sql STABLE AS
$$ SELECT encode(substring(sha256(convert_to(_name, 'UTF8')) FOR 16), 'hex')::uuid $$;

-- The first half of an advisory lock's key. The kinds are:
--   0 routes   shared by those who publish, and exclusive to change subscriptions and temporaries
--   1 work     shared by a process's statements, and exclusive to evict it
--   2 life     held by a process's own session for as long as that lasts
--   3 queue    for deliveries that have to be counted or ordered
--   4 stream   for numbered sends
--   5 notice   for the one transaction in a moment that wakes a queue's consumers
CREATE FUNCTION jms.lock_of(_kind integer) RETURNS integer LANGUAGE sql IMMUTABLE AS
$$ SELECT (hashtext('jms.') & 2147483632) + _kind $$;

CREATE FUNCTION jms.last_id() RETURNS bigint LANGUAGE sql AS
$$ SELECT coalesce(pg_sequence_last_value('jms.ids'), 0) $$;

-- Ids are drawn before the commit, so a lower one can appear later. A transaction marks itself
-- before it draws any, with a lock that says which ids were drawn before its own.
CREATE FUNCTION jms.mark() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _flag text := 'jms_marks.' || 's' || jms.lock_of(0);
BEGIN
    IF current_setting(_flag, true) IS DISTINCT FROM 'on' THEN
        PERFORM pg_advisory_xact_lock_shared(((jms.lock_of(0) >> 16)::bigint << 48) | jms.last_id()),
            set_config(_flag, 'on', true);
    END IF;
END $$;

-- Every entry with an id up to this that will ever be fresh is visible to later statements.
CREATE FUNCTION jms.horizon() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _last bigint := jms.last_id();
BEGIN
    RETURN least(_last, (
        SELECT min(((classid::bigint & 65535) << 32) | objid::bigint) FROM pg_locks
        WHERE locktype = 'advisory' AND objsubid = 1 AND classid::bigint >> 16 = jms.lock_of(0) >> 16
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())));
END $$;

CREATE FUNCTION jms.commit_durably() RETURNS text LANGUAGE sql AS $$
    SELECT CASE WHEN current_setting('synchronous_commit') = 'off'
        THEN set_config('synchronous_commit', 'on', true) END
$$;

-- Begins a process's statement, which then ends before the process can be evicted. Gives the
-- version of the settings.
CREATE FUNCTION jms.enter(_process integer) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _version bigint;
BEGIN
    PERFORM pg_advisory_xact_lock_shared(jms.lock_of(1), _process), jms.commit_durably();
    SELECT (SELECT settings_version FROM jms.store) INTO _version FROM jms.processes WHERE id = _process;
    IF NOT FOUND THEN
        RAISE 'this process was given up for dead, and its messages were returned' USING ERRCODE = 'JM002';
    END IF;
    RETURN _version;
END $$;

CREATE FUNCTION jms.outdated() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'another process has changed the same thing; try again' USING ERRCODE = 'JM001';
END $$;
