/** Messages that come and go in a corner. */

import { ConnectionLost } from "../data/server";
import { h, iconButton } from "./dom";
import { type IconName, icon } from "./icons";

export type NoticeKind = "info" | "success" | "warning" | "error";

const LOOKS: Record<NoticeKind, [picture: IconName, tone: string, seconds: number]> = {
  info: ["info", "muted", 4],
  success: ["check", "good", 5],
  warning: ["warning", "warn", 8],
  error: ["warning", "bad", 20],
};
const MOST = 3;

export const notices = h("div", { className: "notices", ariaLive: "polite" });

export function notify(message: string, kind: NoticeKind = "info"): void {
  const [picture, tone, seconds] = LOOKS[kind];
  for (const old of [...notices.children]) if (old.textContent === message) old.remove();
  const notice = h(
    "div",
    { className: `notice ${kind}`, role: kind === "error" ? "alert" : "status", title: message },
    h("span", tone, icon(picture)),
    h("p", "grow", message),
    iconButton("close", "Dismiss", () => notice.remove()),
  );
  notices.append(notice);
  if (notices.children.length > MOST) notices.firstElementChild?.remove();
  setTimeout(() => notice.remove(), seconds * 1000);
}

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** A lost connection has a banner of its own. */
export function report(error: unknown): void {
  if (!(error instanceof ConnectionLost)) notify(messageOf(error), "error");
}
