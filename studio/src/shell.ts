/** What the page offers to a part that is mounted into it, such as the recorder. */

import type { Viewport } from "./viewport";

export { button, checkbox, choice, field, h, iconButton, input, section, setIcon, setPressed } from "./ui/dom";
export { type IconName, icon } from "./ui/icons";

export type Mode = "live" | "playback";
export type NoticeKind = "info" | "success" | "warning" | "error";

export interface Shell {
  readonly viewport: Viewport;
  /** In the top bar, in both modes. A flex row. */
  readonly toolbar: HTMLElement;
  /** Takes the place of the transport, in live mode. A flex row. */
  readonly dock: HTMLElement;
  /** The side panel's Record tab. It scrolls. */
  readonly panel: HTMLElement;

  /** Requests to the studio's server, such as `/live/state`. A refusal throws an Error with the server's message. */
  get<Answer>(path: string): Promise<Answer>;
  getBytes(path: string): Promise<ArrayBuffer>;
  post<Answer>(path: string, body?: unknown): Promise<Answer>;

  /** Loads a scene into the viewport, and shows its prims, cameras and warnings in the panels. */
  loadScene(scene: ArrayBuffer): Promise<void>;

  /** The selected prim's path. */
  readonly selection: string | null;
  onSelection(listener: (path: string | null) => void): void;

  notify(message: string, kind?: NoticeKind): void;
  /** `key` is a `KeyboardEvent.key`, such as `r` or ` `. It acts only in `mode`, by default live; `both` is always. */
  addShortcut(key: string, description: string, action: () => void, mode?: Mode | "both"): void;

  /** Playback puts the recording's scene in the viewport, so on hearing of `live`, load the live one again. */
  readonly mode: Mode;
  setMode(mode: Mode): void;
  onMode(listener: (mode: Mode) => void): void;
  /** Lists the latest recording's episodes. Given one's number (-1 is the last), it switches to playback and plays it. */
  reloadRecording(episode?: number): Promise<void>;
}
