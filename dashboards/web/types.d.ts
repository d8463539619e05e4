// Types for the JSDoc in js/. Nothing here reaches the page.

// The daemon's JSON.

type Severity = "info" | "warning" | "critical";
type FindingKind = "accusation" | "excess" | "herd" | "info" | "service" | "symptom" | "storm";
type Verdict = "retry_storm" | "outage" | "surge" | "throttling" | "findings" | "cannot_tell" | "healthy";

interface Counts { requests: number; retries: number; succeeded: number; status_429: number; status_503: number }
interface Timeline { step_seconds: number; points: (Counts & { at: string })[] }
interface NotJudged { rule: string; reason: string; failed: boolean }
interface SkippedLine { source: string; line: number; reason: string; text: string }
interface Lines { lines: number; used: number; skipped: Record<string, number>; skipped_examples: SkippedLine[] }
interface Episode { from: string; to: string }

interface Finding {
  rule: string; severity: Severity; owner: "client" | "server" | "both"; client: string | null; from: string; to: string;
  basis: "observed" | "inferred"; summary: string; action: string; evidence: Record<string, unknown>;
  sample: { source: string; line: number }[];
}

interface Incident {
  host: string | null; hosts: string | null; kind: Verdict; from: string; to: string; ongoing: boolean;
  requests: number; throttled: number; overloaded: number;
  offered: number; demand: number; goodput: number; capacity: number | null; amplification: number;
  advice: "shed" | "scale" | "repair" | "none" | "unknown";
}

interface ClientRow {
  client: string; name: string | null; user_agent: string | null;
  retries: number; refused: number; offences: string[]; accused: boolean;
}

interface Analysis {
  input: Lines & { failures: string[]; formats: string[]; from: string | null; to: string | null };
  summary: Counts & {
    state: Verdict; verdict: string; amplification_range: [number, number]; throttled: number; overloaded: number;
    answers: { question: string; answer: string }[]; caveats: string[];
  };
  incidents: Incident[]; clients: ClientRow[]; findings: Finding[]; not_judged: NotJudged[]; timeline: Timeline;
}

interface Attempt {
  attempt: number; started_at: string; ended_at: string; status: number; outcome: string;
  retry_after: number | null; gap: number | null; early: boolean | null; source: string; line: number;
}
interface Chain { method: string | null; route: string | null; attempts: Attempt[] }
interface GapBucket { from: number; to: number | null; retries: number; early: number }

interface Explanation extends Episode {
  client: string; name: string | null; contact: string | null; user_agent: string | null; by_address: boolean;
  requests: number; retries: number; refused: number; caveat: string | null; policy: { words: string[] };
  findings: Finding[]; timeline: Timeline; gaps: GapBucket[]; chains: Chain[];
  note: string; throttle: Record<string, string> | null; throttle_refusal: string | null;
}

/** Times are in epoch microseconds, and each of `clients` is a line about one. */
interface Alert {
  state: "firing" | "pending" | "resolved"; silenced: boolean; rule: string; host: string | null;
  subject: string | null; severity: Severity; summary: string; action: string; clients: string[];
  began: number; resolved_at: number | null; labels: Record<string, string>;
}
interface Silence {
  id: number; matcher: { rule: string | null; host: string | null; subject: string | null };
  until: number; comment: string;
}
interface Alerts { alerts: Alert[]; silences: Silence[] }

/** `clock_offset_seconds` is how far its stamps are behind the daemon's clock. Ahead is negative. */
interface Source {
  name: string; kind: string; status: "live" | "silent" | "unreadable" | "behind" | "idle";
  lines: number; bytes_behind: number; silent_seconds: number | null;
  unreadable_share: number | null; clock_offset_seconds: number | null; error: string | null;
}

interface Health extends Lines {
  state: "no_data" | "loading" | "live" | "degraded" | "stale" | "finished";
  now: string; first_at: string | null; last_at: string | null;
  lag_seconds: number | null; evaluated_seconds_ago: number | null;
  late_lines: number; stored_bytes: number;
  sources: Source[];
  notifiers: { name: string; sent: number; failed: number; dropped: number; queued: number; last_error: string | null }[];
  not_judged: NotJudged[]; problems: string[];
}

interface Schema {
  tables: { name: string; about: string; columns: { name: string; about: string }[] }[];
  reports: { name: string; about: string; sql: string }[];
  rules: { name: string; kind: FindingKind; finds: string; hurts: string; fix: string; wrong: string; sql: string }[];
}

interface QueryResult { columns: string[]; rows: Record<string, unknown>[]; truncated: boolean; seconds: number }

/** What `analyze --output html` puts in the page. */
interface Embedded { report: Analysis; schema: Schema; clients: Record<string, Explanation> }

// The page's own.

type Child = Node | string | null | undefined | false | Child[];
type Tone = Severity | "good" | "unknown";

/** In epoch milliseconds. */
interface Span { from: number; to: number }
interface Label { label: string; tone: Tone }
interface Notice { tone: Tone; title: string; text: string; problems?: string[] }

/** Why good news is no all-clear: the label to give it instead, and the words to put before it. */
interface Doubt extends Label { preface: string }

interface Level { label: string; value: number }
interface LegendEntry { name: string; shape?: string; label: string }

/** `place` runs from 0 to 1. */
interface Tick { place: number; label: string }

/** A chart's cursor, and where its selection began. */
interface Reading { title: string; at: number; anchor: number | null }

/** An attempt, with the wait that the response before it asked for. Times are seconds from the chain's start. */
interface Step { attempt: Attempt; at: number; wait: { from: number; seconds: number } | null }

/** A view is drawn again only when its `data` changes. */
interface View { data: unknown; draw: () => Child }
