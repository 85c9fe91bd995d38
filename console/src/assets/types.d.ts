// What the API answers, as openapi.json describes it. This file is for the type checker alone.

interface Session { user: string | null; provider: string; capabilities: string[]; views_all: boolean; manages_all: boolean }
interface Point { time: number; depth: number; in_per_second: number; out_per_second: number }
interface Reason { cause: string; is_problem: boolean; text: string }
interface Holder { holder: string; selector: string | null; in_flight: number }

interface Entry {
  destination: string;
  subscription: { id: number | null; name: string | null; client_id: string | null; selector: string | null } | null;
  depth: number; delayed: number; backing_off: number; in_flight: number; bytes: number; retained: number;
  consumers: number; holders: Holder[]; oldest_age_seconds: number | null; paused: boolean;
  in_per_second: number; out_per_second: number; takes_dead_letters: boolean; reasons: Reason[];
}

interface Destination extends Entry {
  policy: Record<string, string>; dead_letter_queue: string; subscriptions: Entry[]; history: Point[];
  may: { send: boolean; receive: boolean; manage: boolean };
}

interface Overview {
  destinations: number; depth: number; dead_letters: number; oldest_age_seconds: number | null; disk_bytes: number | null;
  in_per_second: number; out_per_second: number; problem_count: number; problems: Entry[]; history: Point[];
}

interface Summary {
  id: string; place: string | null; state: string | null; timestamp: number; delivery_time: number; delivery_count: number; group: string | null;
  holder: string | null; last_error: string | null; next_attempt: number | null; dead_letter_reason: string | null;
  delay_key: string | null; body_kind: string; body_bytes: number; preview: string; from: string;
}

interface Shown extends Summary { message: { headers: Record<string, unknown>; properties: Record<string, unknown> } }
interface Group { reason: string | null; count: number; selector: string }

interface Job {
  id: string; action: string; state: string; examined: number; total: number;
  messages: number | null; in_flight: number | null; stranded: number | null; error: string | null;
}

interface Schedule { name: string; destination: string; cron: string | null; zone: string | null; every_seconds: number | null; next: string[] }
interface Client { id: number; holder: string; consumers: number; in_flight: number }

/** Where the user is. `signal` aborts when they go elsewhere. */
interface Route { path: string; query: URLSearchParams; session: Session; signal: AbortSignal }
/** A queue, a topic or a subscription: its path in both the API and the console, and what narrows it. */
interface Place { path: string; label: string; scope: { subscription?: number; retained?: boolean } }
type Fields = Record<string, string | number | boolean | null | undefined>;
type Child = Node | string | false | null | undefined;
