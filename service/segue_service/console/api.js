// Calls to the service.

export const service = { key: "", model: null };

/** A call that the service refused. `status` is the HTTP status. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The reply's JSON, with the time that the service took as `milliseconds`. */
export async function call(path, { body, method = body ? "POST" : "GET", headers } = {}) {
  let response, reply;
  try {
    response = await fetch(path, {
      method,
      body: body && JSON.stringify(body),
      headers: { ...(service.key && { "X-API-Key": service.key }), ...headers },
      signal: AbortSignal.timeout(30_000),
    });
    reply = await response.json();
  } catch {
    throw new Error("The service did not answer. Check that it is still running.");
  }
  if (!response.ok) {
    throw new Refusal(response.status, reply.error?.message ?? `HTTP ${response.status}`);
  }
  const milliseconds = response.headers.get("Server-Timing")?.match(/total;dur=([\d.]+)/)?.[1];
  return { ...reply, milliseconds };
}

export const slotPath = (name) => `slots/${encodeURIComponent(name)}`;

/** Wraps `task(isLatest, ...)`, which can then tell whether it has been started again since. */
export function latest(task) {
  let started = 0;
  return (...values) => {
    const own = ++started;
    return task(() => own === started, ...values);
  };
}
