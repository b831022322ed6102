/** Requests to the studio's server. An exported page has none. */

import { Value } from "../ui/value";

const token = document.querySelector<HTMLMetaElement>('meta[name="simtake-token"]')?.content;

export const isOffline = token === undefined;
export const connected = new Value(true);
/** The server's latest version of each recording, by its revision. */
export const versions = new Value<Record<number, number>>({});

export class ConnectionLost extends Error {
  constructor() {
    super("The connection to the studio was lost.");
  }
}

/** An address for what cannot send the token as a header: a link or a socket. */
export const withToken = (address: string): string => `${address}?token=${token}`;

async function request(path: string, options?: RequestInit): Promise<Response> {
  const headers = { ...options?.headers, "X-Simtake-Token": token ?? "" };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    connected.set(false);
    throw new ConnectionLost();
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error ?? `The studio answered ${response.status} ${response.statusText}.`);
}

export const getBytes = async (path: string): Promise<ArrayBuffer> => (await request(path)).arrayBuffer();

export const get = async <Answer>(path: string): Promise<Answer> => (await request(path)).json();

export async function post<Answer>(path: string, body: unknown = {}): Promise<Answer> {
  const headers = { "Content-Type": "application/json" };
  const text = await (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).text();
  return JSON.parse(text || "null");
}

/** Keeps a socket open, to hear at once when a recording changes or the server goes. */
export function watchConnection(): void {
  const socket = new WebSocket(withToken(`ws://${location.host}${location.pathname}api/presence`));
  socket.onmessage = ({ data }) => versions.set(JSON.parse(data));
  socket.onopen = () => socket.addEventListener("close", () => connected.set(false));
}
