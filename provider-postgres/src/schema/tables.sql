-- The tables. Times are milliseconds since the Unix epoch, by the database's clock. A uuid that
-- stands for a name is the start of the name's SHA-256, so that names of any length can be indexed.

DO $$ BEGIN
    IF to_regnamespace(rtrim('jms.', '.')) IS NULL THEN
        EXECUTE 'CREATE SCHEMA ' || rtrim('jms.', '.');
    END IF;
END $$;

-- It has one row.
CREATE TABLE jms.store (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    format integer NOT NULL,
    settings text,
    settings_version bigint NOT NULL DEFAULT 0
);
INSERT INTO jms.store (format) VALUES (1);

-- The order of messages. A sender's mark has room for 48 bits.
CREATE SEQUENCE jms.ids MAXVALUE 281474976710655;
-- Connections, consumers, subscriptions and the owners of groups.
CREATE SEQUENCE jms.numbers;

-- One copy of a message, in a queue or a subscription. Its state is one of these:
--   0 returned     it is ready again, ahead of the fresh ones of its priority
--   1 backing off  it waits until `due`, and other messages may have to wait for it
--   2 fresh        it is ready, and has never been delivered
--   3 held         the consumer `holder` has it
--   4 snoozed      it waits until `due`, and holds nothing up
--   5 delayed      it waits until `due`, and then becomes fresh under a new id
--   6 unrouted     it is its topic's, and is copied to the subscriptions at `due`
CREATE TABLE jms.entries (
    queue uuid NOT NULL,
    state smallint NOT NULL,
    -- 9 less the priority.
    rank smallint NOT NULL,
    -- The length of the message.
    size integer NOT NULL,
    id bigint NOT NULL,
    holder bigint NOT NULL DEFAULT 0,
    -- When it was sent, or was to be delivered if that is later.
    since bigint NOT NULL,
    due bigint,
    expires bigint,
    deliveries integer NOT NULL DEFAULT 0,
    failures integer NOT NULL DEFAULT 0,
    snoozes integer NOT NULL DEFAULT 0,
    -- A hash of JMSXGroupID.
    grp integer,
    -- Whether it counts against max-memory-size, and not against max-stored-size.
    is_volatile boolean NOT NULL,
    has_killed boolean NOT NULL DEFAULT false,
    delay_key uuid,
    sender uuid,
    destination text NOT NULL,
    error text,
    -- A JSON line, as `jms send --jsonl` reads it.
    message text NOT NULL,
    PRIMARY KEY (queue, state, rank, id)
) WITH (
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_threshold = 10000,
    autovacuum_vacuum_cost_delay = 0
);
CREATE INDEX entries_due ON jms.entries (queue, due, id) WHERE due IS NOT NULL AND state < 6;
CREATE INDEX entries_unrouted ON jms.entries (due, id) WHERE state = 6;
CREATE INDEX entries_expiry ON jms.entries (expires) WHERE expires IS NOT NULL AND state <> 3;
CREATE INDEX entries_special ON jms.entries (queue, grp, state, rank, id)
    WHERE (grp IS NOT NULL OR size > 65536 OR state = 0 AND failures > 0) AND state < 3;
CREATE UNIQUE INDEX entries_keyed ON jms.entries (queue, delay_key) WHERE delay_key IS NOT NULL;

-- What topics keep for later subscriptions.
CREATE TABLE jms.retained (
    topic uuid NOT NULL,
    id bigint NOT NULL,
    arrived bigint NOT NULL,
    size integer NOT NULL,
    -- The value of the topic's last-value-key.
    key uuid NOT NULL,
    message_id uuid NOT NULL,
    sender uuid,
    destination text NOT NULL,
    message text NOT NULL,
    PRIMARY KEY (topic, id)
);
CREATE INDEX retained_keys ON jms.retained (topic, key, id);

CREATE TABLE jms.subscriptions (
    queue uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    number bigint NOT NULL DEFAULT nextval('jms.numbers'),
    topic uuid NOT NULL,
    destination text NOT NULL,
    is_pattern boolean NOT NULL,
    is_durable boolean NOT NULL,
    is_shared boolean NOT NULL,
    -- The name with its client id, and whether it is durable.
    name_key uuid,
    name text,
    client_id text,
    selector bytea,
    -- The sender whose messages it leaves out.
    no_local uuid,
    -- The retained messages with ids above the first and up to the second are still to come.
    replay_from bigint,
    replay_to bigint,
    replays_last boolean NOT NULL DEFAULT false,
    -- Why it has ended: dropped, overflowed or replaced. The row stays until its entries are gone.
    fate text
);
CREATE UNIQUE INDEX subscriptions_named ON jms.subscriptions (name_key) WHERE fate IS NULL;
CREATE INDEX subscriptions_topics ON jms.subscriptions (topic) WHERE fate IS NULL;
CREATE INDEX subscriptions_patterns ON jms.subscriptions (number) WHERE is_pattern AND fate IS NULL;
CREATE INDEX subscriptions_ended ON jms.subscriptions (number) WHERE fate IS NOT NULL;

-- A program that has the store open. All that it holds is returned when its lease runs out.
CREATE TABLE jms.processes (
    id integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY (CYCLE),
    started bigint NOT NULL,
    -- Whether it keeps a session lock, whose loss tells of its death before the lease does.
    keeps_lock boolean NOT NULL
);
CREATE TABLE jms.leases (
    process integer PRIMARY KEY REFERENCES jms.processes ON DELETE CASCADE,
    until bigint NOT NULL
) WITH (fillfactor = 20);

CREATE TABLE jms.connections (
    id bigint PRIMARY KEY DEFAULT nextval('jms.numbers'),
    process integer NOT NULL,
    client_key uuid UNIQUE,
    label text NOT NULL,
    -- An operator has closed it, which its process sees when it next renews its lease.
    is_evicted boolean NOT NULL DEFAULT false
);
CREATE INDEX connections_processes ON jms.connections (process);

-- A consumer that has closed stays until it has settled what it holds.
CREATE TABLE jms.consumers (
    id bigint PRIMARY KEY DEFAULT nextval('jms.numbers'),
    connection bigint NOT NULL,
    queue uuid NOT NULL,
    is_open boolean NOT NULL DEFAULT true,
    destination text NOT NULL,
    selector bytea
);
CREATE INDEX consumers_queues ON jms.consumers (queue);
CREATE INDEX consumers_connections ON jms.consumers (connection);

-- Groups share 4,096 buckets. A message is for the first owner of its bucket that selects it.
CREATE TABLE jms.owners (
    queue uuid NOT NULL,
    bucket integer NOT NULL,
    consumer bigint NOT NULL REFERENCES jms.consumers ON DELETE CASCADE,
    number bigint NOT NULL DEFAULT nextval('jms.numbers'),
    PRIMARY KEY (queue, bucket, consumer)
);
CREATE INDEX owners_consumers ON jms.owners (consumer);

CREATE TABLE jms.temporaries (key uuid PRIMARY KEY, connection bigint NOT NULL);
CREATE INDEX temporaries_connections ON jms.temporaries (connection);

CREATE TABLE jms.pauses (key uuid PRIMARY KEY, destination text NOT NULL);

-- When a queue with a rate may next deliver, in microseconds.
CREATE TABLE jms.meters (queue uuid PRIMARY KEY, next bigint NOT NULL) WITH (fillfactor = 20);

-- How many messages have left a queue, for an operator's rates. It is of no use after a crash.
CREATE UNLOGGED TABLE jms.departures (queue uuid PRIMARY KEY, count bigint NOT NULL, noted bigint NOT NULL)
    WITH (fillfactor = 20);

-- The keys and the ranges of numbers by which repeated sends are recognised.
CREATE TABLE jms.seen (
    key uuid NOT NULL,
    first numeric NOT NULL,
    last numeric NOT NULL,
    until bigint NOT NULL,
    PRIMARY KEY (key, last)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000);
CREATE INDEX seen_until ON jms.seen (until);

CREATE TABLE jms.records (key bytea PRIMARY KEY, value bytea NOT NULL);

CREATE TABLE jms.schedules (
    name text COLLATE "C" PRIMARY KEY,
    -- Either an interval, or a cron line with its zone.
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
CREATE INDEX schedules_next ON jms.schedules (next);
